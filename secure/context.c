#include "secure/context.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "secure/transcript.h"

static const char *const ROLE_NAMES[] = {
    [FA_SECURE_TIED] = "tied",           [FA_SECURE_LOCAL] = "local",         [FA_SECURE_FROZEN] = "frozen",
    [FA_SECURE_STATISTIC] = "statistic", [FA_SECURE_PARAMETER] = "parameter",
};

static const char *const KIND_NAMES[] = {
    [FA_CONFIG_TEXT] = "text",
    [FA_CONFIG_INTEGER] = "integer",
    [FA_CONFIG_NUMBER] = "number",
    [FA_CONFIG_FLAG] = "flag",
};

static int compare_tensors(const void *a, const void *b)
{
    return strcmp(((const fa_version_entry *)a)->tensor->name, ((const fa_version_entry *)b)->tensor->name);
}

static void add_tensor(fa_transcript *transcript, const fa_version_entry *entry)
{
    const fa_tensor *tensor = entry->tensor;
    uint64_t shape[FA_MAX_RANK];
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        shape[axis] = htobe64(tensor->shape[axis]);
    }
    const fa_field fields[] = {
        fa_field_text(tensor->name),
        fa_field_u64(tensor->dtype),
        fa_field_bytes(shape, tensor->rank * sizeof *shape),
        fa_field_text(ROLE_NAMES[entry->role]),
        entry->role == FA_SECURE_TIED ? fa_field_text(entry->tied_to)
        : entry->is_withheld          ? fa_field_text("")
                                      : fa_field_hash(&entry->values),
    };
    fa_transcript_add_list(transcript, fields, FA_COUNT(fields));
}

bool fa_hash_version(fa_version_entry *entries, size_t count, fa_sha256 *version, fa_error *err)
{
    if (count > 1) {
        qsort(entries, count, sizeof *entries, compare_tensors);
    }
    for (size_t i = 1; i < count; i++) {
        if (compare_tensors(&entries[i - 1], &entries[i]) == 0) {
            return fa_fail(err, FA_MALFORMED, "the model has tensor '%s' twice", entries[i].tensor->name);
        }
    }
    fa_transcript transcript = fa_transcript_begin("version");
    for (size_t i = 0; i < count; i++) {
        add_tensor(&transcript, &entries[i]);
    }
    return fa_transcript_end(&transcript, version, err);
}

static int compare_settings(const void *a, const void *b)
{
    return strcmp(((const fa_config_entry *)a)->key, ((const fa_config_entry *)b)->key);
}

static fa_field setting_value(const fa_config_entry *entry)
{
    switch (entry->kind) {
    case FA_CONFIG_TEXT:
        return fa_field_text(entry->text);
    case FA_CONFIG_INTEGER:
        return fa_field_u64((uint64_t)entry->integer);
    case FA_CONFIG_NUMBER:
        return fa_field_f64(entry->number);
    default:
        return fa_field_u64(entry->flag);
    }
}

bool fa_hash_config(fa_config_entry *entries, size_t count, fa_sha256 *config, fa_error *err)
{
    if (count > 1) {
        qsort(entries, count, sizeof *entries, compare_settings);
    }
    for (size_t i = 1; i < count; i++) {
        if (compare_settings(&entries[i - 1], &entries[i]) == 0) {
            return fa_fail(err, FA_MALFORMED, "the config has '%s' twice", entries[i].key);
        }
    }
    fa_transcript transcript = fa_transcript_begin("config");
    for (size_t i = 0; i < count; i++) {
        const fa_field fields[] = {fa_field_text(entries[i].key), fa_field_text(KIND_NAMES[entries[i].kind]),
                                   setting_value(&entries[i])};
        fa_transcript_add_list(&transcript, fields, FA_COUNT(fields));
    }
    return fa_transcript_end(&transcript, config, err);
}

bool fa_hash_round(const fa_round_description *round, fa_sha256 *round_context, fa_error *err)
{
    const fa_secure_terms *terms = &round->terms;
    return FA_HASH(round_context, err, "round", fa_field_text(round->run_id), fa_field_u64(round->round),
                   fa_field_u64(round->rounds), fa_field_hash(&round->version), fa_field_hash(&round->config),
                   fa_field_f64(terms->range), fa_field_f64(terms->clip_norm),
                   fa_field_f64(terms->max_weight), fa_field_u64(terms->is_private));
}

bool fa_hash_attempt(const fa_sha256 *round_context, uint64_t group, uint64_t attempt, fa_sha256 *context,
                     fa_error *err)
{
    return FA_HASH(context, err, "context", fa_field_hash(round_context), fa_field_u64(group),
                   fa_field_u64(attempt));
}

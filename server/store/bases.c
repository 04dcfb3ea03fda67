#include "server/store/bases.h"

#include <stdlib.h>

bool fa_base_note_peaks(fa_version *version, const fa_schema *schema, const char *values, fa_error *err)
{
    version->notes = calloc(schema->count, sizeof *version->notes);
    if (!version->notes) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < schema->count; i++) {
        const fa_entry *entry = &schema->entries[i];
        if (entry->peak && !entry->frozen) {
            version->notes[i].peak = fa_peak_of(entry->peak, values + entry->offset, entry->elements);
        }
    }
    return true;
}

fa_version *fa_base_load(const fa_state *state, const fa_schema *schema, uint64_t number, fa_model **values,
                         fa_error *err)
{
    fa_model *model = NULL;
    fa_version *version = fa_version_open(state, number, &model, err);
    bool ok = version &&
              (fa_digest_equal(fa_model_header_digest(model), schema->header_digest) ||
               fa_fail(err, FA_CORRUPT, "%s is corrupt: it does not fit the model",
                       fa_model_path(state, number).text)) &&
              fa_version_check(version, state, model, err) &&
              fa_base_note_peaks(version, schema, fa_model_tensors(model)->values, err);
    if (ok && values) {
        *values = model;
        return version;
    }
    fa_model_free(model);
    if (!ok) {
        fa_version_release(version);
        return NULL;
    }
    return version;
}

bool fa_bases_load(fa_bases *bases, const fa_state *state, const fa_schema *schema, uint64_t newest,
                   size_t capacity, fa_error *err)
{
    *bases = (fa_bases){.oldest = newest};
    if (capacity == 0) {
        return true;
    }
    bases->versions = calloc(capacity, sizeof(fa_version *));
    if (!bases->versions) {
        return fa_fail_memory(err);
    }
    bases->capacity = capacity;
    for (; bases->oldest > 0 && newest - bases->oldest < capacity; bases->oldest--) {
        fa_version *version = fa_base_load(state, schema, bases->oldest - 1, NULL, err);
        if (!version) {
            return err->code == FA_NOT_FOUND; /* pruned under a lower limit */
        }
        fa_bases_add(bases, version);
    }
    return true;
}

void fa_bases_close(fa_bases *bases)
{
    for (size_t i = 0; i < bases->capacity; i++) {
        fa_version_release(bases->versions[i]);
    }
    free(bases->versions);
}

fa_version *fa_bases_add(fa_bases *bases, fa_version *version)
{
    if (bases->capacity == 0) {
        return version;
    }
    fa_version **place = &bases->versions[version->number % bases->capacity];
    fa_version *displaced = *place;
    *place = version;
    return displaced;
}

fa_version *fa_bases_retain(const fa_bases *bases, uint64_t number)
{
    fa_version *version = bases->capacity > 0 ? bases->versions[number % bases->capacity] : NULL;
    return version && version->number == number ? fa_version_retain(version) : NULL;
}

uint64_t fa_bases_bytes(const fa_schema *schema, uint64_t count)
{
    return count * (sizeof(fa_version *) + sizeof(fa_version) + schema->count * sizeof(fa_tensor_notes));
}

#include "server/aggregate/rules/lora/pairs.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"

/* peft's words. Each ends with the letter that tells a pair's two names apart. */
static const char *const factor_words[] = {"lora_A", "lora_B", "lora_embedding_A", "lora_embedding_B"};

/* Factors that have another layout or another product, as in Flax, Keras, kohya and AdaLoRA. */
static const char *const foreign_words[] = {
    "lora_a",        "lora_b",        "lora_down",         "lora_mid",          "lora_up", "lora_E",
    "lora_kernel_a", "lora_kernel_b", "lora_embeddings_a", "lora_embeddings_b", "lora_A",  "lora_B"};

typedef struct {
    char text[FA_MAX_TENSOR_NAME + 1];
} tensor_name;

/* ---- Names */

/* Returns the last letter of a word that the name has, or NULL. */
static const char *find_word(const char *name, const char *const *words, size_t count, bool may_have_prefix)
{
    for (const char *at = strstr(name, "lora_"); at; at = strstr(at + 1, "lora_")) {
        bool can_begin = may_have_prefix || at == name || !isalpha((unsigned char)at[-1]);
        for (size_t i = 0; can_begin && i < count; i++) {
            size_t length = strlen(words[i]);
            if (strncmp(at, words[i], length) == 0 && !isalpha((unsigned char)at[length])) {
                return at + length - 1;
            }
        }
    }
    return NULL;
}

/* Returns the A or B in the name, or NULL. */
static const char *find_letter(const char *name)
{
    return find_word(name, factor_words, FA_COUNT(factor_words), false);
}

/* B's bias is added after the product, so it is averaged like any other tensor. */
static bool is_bias(const fa_tensor *tensor, const char *letter)
{
    return *letter == 'B' && tensor->rank == 1 && strstr(letter, "bias");
}

static tensor_name partner_name(const char *name, const char *letter)
{
    tensor_name partner;
    snprintf(partner.text, sizeof partner.text, "%s", name);
    partner.text[letter - name] = *letter == 'A' ? 'B' : 'A';
    return partner;
}

static const fa_entry *find_partner(const fa_schema *schema, const char *name)
{
    const char *letter = find_letter(name);
    const fa_tensor_name *found = letter ? fa_schema_look_up(schema, partner_name(name, letter).text) : NULL;
    return found ? found->entry : NULL;
}

bool fa_lora_is_factor(const fa_tensor *tensor, uint8_t *axis)
{
    const char *letter = find_letter(tensor->name);
    *axis = letter && *letter == 'B';
    return letter && tensor->rank >= 2 && fa_dtype_is_float(tensor->dtype) && fa_tensor_elements(tensor) > 0;
}

uint64_t fa_lora_length(const fa_tensor *factor, uint8_t axis)
{
    return fa_tensor_elements(factor) / factor->shape[axis];
}

uint64_t fa_lora_sent_rank(const fa_part *factor)
{
    return factor->value_count / fa_lora_length(factor->entry->tensor, factor->entry->short_axis);
}

bool fa_lora_pair_of(const fa_schema *schema, const fa_entry *entry, fa_lora_pair *pair)
{
    if (!entry->may_be_shorter || entry->short_axis != 0) {
        return false;
    }
    const char *name = entry->tensor->name;
    *pair = (fa_lora_pair){entry, find_partner(schema, name), strstr(name, "lora_embedding_A") != NULL};
    return pair->b != NULL;
}

/* ---- Checking a model */

static bool check_shapes(const fa_tensor *a, const fa_tensor *b, fa_error *err)
{
    uint8_t axis;
    return (fa_lora_is_factor(b, &axis) && axis == 1 && b->shape[1] == a->shape[0] &&
            fa_lora_length(b, 1) == b->shape[0]) ||
           fa_fail(err, FA_SHAPE_MISMATCH,
                   "tensors '%.300s' %s and '%.300s' %s are not a LoRA pair: --aggregator lora needs floats "
                   "in the shapes [rank, in] and [out, rank]",
                   a->name, fa_name_shape(a->shape, a->rank).text, b->name,
                   fa_name_shape(b->shape, b->rank).text);
}

/* The name, which may be a tied one, has that letter. Its tensor is not frozen. */
static bool check_factor(const fa_schema *schema, const fa_tensor_name *name, const char *letter,
                         fa_error *err)
{
    const fa_entry *entry = name->entry;
    const fa_entry *partner = find_partner(schema, name->text);
    if (!partner) {
        return fa_fail(err, FA_INVALID, "tensor '%.300s' is half of a LoRA pair: the model has no '%.300s'",
                       name->text, partner_name(name->text, letter).text);
    }
    if (partner->frozen) {
        return fa_fail(err, FA_INVALID,
                       "tensor '%.300s' is trained, but '%.300s' is frozen or local, and --aggregator lora "
                       "changes both; use --aggregator fedavg, which is exact with one factor frozen",
                       name->text, partner->tensor->name);
    }
    if (partner != find_partner(schema, entry->tensor->name) || partner == entry ||
        *letter != *find_letter(entry->tensor->name)) {
        return fa_fail(
            err, FA_INVALID,
            "tensor '%.300s' is tied to '%.300s', but --aggregator lora needs each factor to be in "
            "one pair only",
            name->text, entry->tensor->name);
    }
    if (!entry->may_be_shorter) {
        return fa_fail(
            err, FA_INVALID,
            "tensor '%.300s' is named like a LoRA factor, so it must be a matrix of floats, but it is "
            "%s %s",
            name->text, fa_name_dtype(entry->tensor->dtype),
            fa_name_shape(entry->tensor->shape, entry->tensor->rank).text);
    }
    return *letter == 'B' || check_shapes(entry->tensor, partner->tensor, err);
}

static bool check_name(const fa_schema *schema, const fa_tensor_name *name, fa_error *err)
{
    const char *letter = find_letter(name->text);
    if (letter) {
        return is_bias(name->entry->tensor, letter) || check_factor(schema, name, letter, err);
    }
    if (name->entry->may_be_shorter) {
        return fa_fail(err, FA_INVALID, "tensor '%.300s' is tied to the LoRA factor '%.300s', but is not one",
                       name->text, name->entry->tensor->name);
    }
    return !find_word(name->text, foreign_words, FA_COUNT(foreign_words), true) ||
           fa_fail(err, FA_INVALID,
                   "tensor '%.300s' looks like a factor of a kind that --aggregator lora cannot combine; it "
                   "takes pairs that are named lora_A [rank, in] and lora_B [out, rank]",
                   name->text);
}

bool fa_lora_check_model(const fa_schema *schema, fa_error *err)
{
    bool has_pair = false;
    for (const fa_tensor_name *name = schema->names; name < schema->names + schema->name_count; name++) {
        if (!name->entry->frozen && !check_name(schema, name, err)) {
            return false;
        }
        has_pair |= name->entry->may_be_shorter;
    }
    return has_pair ||
           fa_fail(err, FA_INVALID,
                   "--aggregator lora needs a pair of tensors that are named lora_A and lora_B and are not "
                   "frozen, but the model has none; give it the adapter, or use --aggregator fedavg");
}

/* ---- Checking an update */

bool fa_lora_check_ranks(const fa_staged_update *update, const fa_entry **at_fault, fa_error *err)
{
    const fa_schema *schema = update->schema;
    uint64_t *ranks = calloc(schema->count, sizeof *ranks);
    if (!ranks) {
        return fa_fail_memory(err);
    }
    for (const fa_part *part = update->parts; part < update->parts + update->part_count; part++) {
        ranks[part->entry - schema->entries] = part->entry->may_be_shorter ? fa_lora_sent_rank(part) : 0;
    }
    bool ok = true;
    for (size_t i = 0; ok && i < schema->count; i++) {
        fa_lora_pair pair;
        if (fa_lora_pair_of(schema, &schema->entries[i], &pair) &&
            ranks[i] != ranks[pair.b - schema->entries]) {
            *at_fault = pair.b;
            ok = fa_fail(err, FA_SHAPE_MISMATCH,
                         "tensor '%.300s' has rank %" PRIu64 ", but '%.300s' has rank %" PRIu64
                         "; the two factors of a pair need the same rank",
                         pair.b->tensor->name, ranks[pair.b - schema->entries], pair.a->tensor->name,
                         ranks[i]);
        }
    }
    free(ranks);
    return ok;
}

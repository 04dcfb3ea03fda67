#include "server/aggregate/rules/unmask.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/totals.h"
#include "secure/numbers.h"

typedef struct {
    const fa_rule_context *rule;
    const fa_unmasked_group *group;
    const fa_staged_update *updates[FA_GROUP_MAX];
    fa_mask_cipher *cipher;
    uint64_t words[FA_PIECE_VALUES];
    uint64_t scratch[FA_PIECE_SCRATCH / sizeof(uint64_t)];
} pass;

static uint64_t stream_of(const fa_schema *schema, const fa_entry *entry)
{
    uint64_t stream = 1;
    for (const fa_entry *other = schema->entries; other < schema->entries + schema->count; other++) {
        stream += !other->frozen && strcmp(other->tensor->name, entry->tensor->name) < 0;
    }
    return stream;
}

static bool sum_words(pass *self, const fa_entry *entry, fa_piece piece, bool is_wide, fa_error *err)
{
    memset(self->words, 0, piece.count * sizeof *self->words);
    for (size_t k = 0; k < self->group->survivor_count; k++) {
        if (!fa_piece_read_run(self->updates[k], fa_buffered_part(self->updates[k], entry), self->scratch,
                               &piece, err)) {
            return false;
        }
        for (size_t i = 0; i < piece.count; i++) {
            if (is_wide) {
                self->words[i] += ((const uint64_t *)piece.values)[i];
            } else {
                ((uint32_t *)self->words)[i] += ((const uint32_t *)piece.values)[i];
            }
        }
    }
    return true;
}

static void add_term(const pass *self, const fa_entry *entry, uint64_t at, double term, double weight)
{
    const fa_aggregate *aggregate = self->rule->aggregate;
    bool has_sum = aggregate->tensors[entry - aggregate->schema->entries].has_sum;
    void *sum = fa_aggregate_sum(aggregate, entry, at);
    const void *base = fa_schema_values(aggregate->schema, entry, at);
    fa_dtype dtype = entry->tensor->dtype;
    if (entry->sum_dtype == FA_EXACT) {
        uint64_t value = *(const uint64_t *)base + (uint64_t)llrint(term / weight);
        bool negative = dtype == FA_I64 && (int64_t)value < 0;
        fa_exact exact = fa_exact_times(fa_exact_of_weight(weight), negative ? -value : value);
        exact = negative ? fa_exact_negate(exact) : exact;
        *(fa_exact *)sum = has_sum ? fa_exact_add(*(fa_exact *)sum, exact) : exact;
        return;
    }
    term += fa_dtype_is_float(dtype) ? 0 : weight * fa_scalar_load(dtype, base, 0);
    fa_scalar_store(entry->sum_dtype, sum, 0,
                    term + (has_sum ? fa_scalar_load(entry->sum_dtype, sum, 0) : 0));
}

static bool unmask_tensor(pass *self, const fa_entry *entry, fa_error *err)
{
    const fa_schema *schema = self->rule->schema;
    const fa_unmasked_group *group = self->group;
    fa_dtype dtype = entry->tensor->dtype;
    fa_word_format format =
        fa_secure_format(&group->terms, dtype, entry->purpose == FA_STATISTIC,
                         fa_largest_magnitude(dtype, fa_schema_values(schema, entry, 0), entry->elements));
    double weight = 0;
    for (size_t k = 0; k < group->survivor_count; k++) {
        fa_totals one = fa_totals_of(self->updates[k]->meta.weight, fa_dtype_is_float(dtype));
        fa_aggregate_count(self->rule->aggregate, (size_t)(entry - schema->entries), &one);
        weight += one.weight;
    }
    bool is_wide = format.word == FA_U64;
    for (uint64_t first = 0; first < entry->elements; first += FA_PIECE_VALUES) {
        fa_piece piece = {.first = first, .count = fa_min(FA_PIECE_VALUES, entry->elements - first)};
        if (!sum_words(self, entry, piece, is_wide, err) ||
            !fa_mask_cipher_apply(self->cipher, stream_of(schema, entry), first, fa_dtype_size(format.word),
                                  self->words, piece.count, err)) {
            return false;
        }
        for (size_t i = 0; i < piece.count; i++) {
            double sum = is_wide ? (double)(int64_t)self->words[i] : ((const int32_t *)self->words)[i];
            if (group->terms.is_private && fabs(sum) > format.scale) {
                sum = copysign(2 * format.scale, sum) - sum;
            }
            add_term(self, entry, first + i, sum * fa_word_value(&format, group->total_weight), weight);
        }
    }
    self->rule->aggregate->tensors[entry - schema->entries].has_sum = true;
    return true;
}

static bool unmask_group(pass *self, fa_error *err)
{
    const fa_update_buffer *buffer = self->rule->update_buffer;
    for (size_t k = 0; k < self->group->survivor_count; k++) {
        size_t i = 0;
        while (i < buffer->count && strcmp(buffer->updates[i]->meta.client, self->group->survivors[k]) != 0) {
            i++;
        }
        if (i == buffer->count) {
            return fa_fail(err, FA_INCOMPLETE, "the update of '%s' is missing", self->group->survivors[k]);
        }
        self->updates[k] = buffer->updates[i];
    }
    self->cipher = fa_mask_cipher_create(self->group->masks, self->group->mask_count, err);
    bool ok = self->cipher != NULL;
    const fa_schema *schema = self->rule->schema;
    for (size_t i = 0; ok && i < schema->count; i++) {
        ok = schema->entries[i].frozen || unmask_tensor(self, &schema->entries[i], err);
    }
    fa_mask_cipher_free(self->cipher);
    return ok;
}

bool fa_unmask(const fa_rule_context *rule, const fa_unmasked_group *groups, size_t count, fa_error *err)
{
    pass *self = malloc(sizeof *self);
    bool ok = self || fa_fail_memory(err);
    for (size_t i = 0; ok && i < count; i++) {
        self->rule = rule;
        self->group = &groups[i];
        ok = unmask_group(self, err);
    }
    free(self);
    return ok;
}

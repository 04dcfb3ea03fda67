#include "server/aggregate/rules/unmask.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/pager.h"
#include "kernels/expand/expand.h"
#include "kernels/masked_sum/masked_sum.h"
#include "kernels/rescale/rescale.h"
#include "kernels/totals.h"
#include "secure/numbers.h"
#include "server/aggregate/rules/unmask_counters.h"

enum {
    WORTH_SHARING = 1 << 17, /* words, of updates and of masks */
};

/* A member's scratch. */
typedef struct {
    uint64_t words[FA_PIECE_VALUES];
    union {
        char piece[FA_PIECE_SCRATCH];
        uint64_t mask[FA_PIECE_VALUES];
        double deltas[FA_PIECE_VALUES];
    };
} tile_memory;

_Static_assert(sizeof(tile_memory) <= FA_ENGINE_SCRATCH, "a tile fits in scratch");
_Static_assert((int)FA_SECRET_BYTES == FA_EXPAND_KEY_BYTES, "a mask's key is the kernel's");

/* A tensor that sites send. Its tiles are its pieces. */
typedef struct {
    const fa_entry *entry;
    size_t first_tile;
    double largest; /* magnitude, in the round's model */
    const fa_kernel *expand, *rescale;
} masked_tensor;

typedef struct {
    const fa_rule_context *rule;
    masked_tensor *tensors; /* by name, as they are numbered, and as most of them lie in the files */
    size_t tensor_count, tile_count;
    uint64_t elements;

    const fa_unmasked_group *group;
    fa_staged_update *survivors[FA_GROUP_MAX];
    fa_totals totals; /* of the survivors, as deltas */
} unmasking;

uint64_t fa_unmask_bytes(const fa_schema *schema)
{
    return 2 * schema->count * sizeof(masked_tensor); /* qsort makes a copy */
}

/* ---- The round's tensors */

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const masked_tensor *)left)->entry->tensor->name,
                  ((const masked_tensor *)right)->entry->tensor->name);
}

static bool match_kernels(const fa_schema *schema, masked_tensor *tensor, fa_error *err)
{
    const fa_entry *entry = tensor->entry;
    fa_tensor words = {.name = entry->tensor->name, .dtype = fa_masked_word(entry)};
    fa_operands operands = {.sent = &words,
                            .accumulate = entry->purpose == FA_COUNTER ? FA_F64 : entry->sum_dtype};
    fa_abstract abstract;
    tensor->expand = fa_schema_match(schema, fa_op_find(FA_OP_EXPAND), &operands, &abstract, err);
    tensor->rescale = fa_schema_match(schema, fa_op_find(FA_OP_RESCALE), &operands, &abstract, err);
    return tensor->expand && tensor->rescale;
}

static bool prepare_tensor(void *context, size_t index, void *scratch, fa_error *err)
{
    (void)scratch;
    const unmasking *self = context;
    const fa_schema *schema = self->rule->schema;
    masked_tensor *tensor = &self->tensors[index];
    const fa_entry *entry = tensor->entry;
    for (uint64_t first = 0; first < entry->elements; first += FA_PIECE_VALUES) {
        const void *values = fa_schema_values(schema, entry, first);
        size_t count = fa_min(entry->elements - first, FA_PIECE_VALUES);
        double largest = entry->peak ? fa_peak_of(entry->peak, values, count)
                                     : fa_largest_magnitude(entry->tensor->dtype, values, count);
        tensor->largest = fmax(tensor->largest, largest);
        fa_pager_trim();
    }
    return match_kernels(schema, tensor, err);
}

static bool list_tensors(unmasking *self, fa_error *err)
{
    const fa_schema *schema = self->rule->schema;
    self->tensors = calloc(schema->count, sizeof *self->tensors);
    if (!self->tensors) {
        return fa_fail_memory(err);
    }
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        if (!entry->frozen) {
            self->tensors[self->tensor_count++] = (masked_tensor){entry};
            self->elements += entry->elements;
        }
    }
    qsort(self->tensors, self->tensor_count, sizeof *self->tensors, compare_names);
    for (size_t i = 0; i < self->tensor_count; i++) {
        self->tensors[i].first_tile = self->tile_count;
        self->tile_count += fa_divide_up(self->tensors[i].entry->elements, FA_PIECE_VALUES);
    }
    return fa_team_run(fa_engine_team(self->rule->engine), prepare_tensor, self, self->tensor_count,
                       self->elements >= WORTH_SHARING, err);
}

/* ---- A tile */

/* An empty tensor has the same first tile as the next, so this takes the last that begins early enough. */
static const masked_tensor *tensor_of_tile(const unmasking *self, size_t tile)
{
    size_t low = 0;
    for (size_t high = self->tensor_count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        *(self->tensors[middle].first_tile <= tile ? &low : &high) = middle;
    }
    return &self->tensors[low];
}

static bool add_survivors(const unmasking *self, const fa_entry *entry, fa_piece piece, tile_memory *memory,
                          fa_error *err)
{
    if (!fa_piece_copy(self->survivors[0], fa_buffered_part(self->survivors[0], entry), &piece, memory->words,
                       err)) {
        return false;
    }
    for (size_t k = 1; k < self->group->survivor_count; k++) {
        const fa_part *part = fa_buffered_part(self->survivors[k], entry);
        if (!fa_piece_read_run(self->survivors[k], part, memory->piece, &piece, err)) {
            return false;
        }
        fa_masked_sum_args args = {.count = piece.count, .words = piece.values, .sum = memory->words};
        part->fold->launch(&(fa_launch){.masked_sum = &args});
    }
    return true;
}

static bool remove_masks(const unmasking *self, const masked_tensor *tensor, fa_piece piece,
                         tile_memory *memory, fa_error *err)
{
    const fa_part *part = fa_buffered_part(self->survivors[0], tensor->entry);
    size_t word_size = fa_dtype_size(part->dtype);
    bool failed = false;
    fa_expand_args expansion = {.size = piece.count * word_size,
                                .stream = FA_CHECK_STREAM + 1 + (uint64_t)(tensor - self->tensors),
                                .first_block = piece.first * word_size / FA_EXPAND_BLOCK_BYTES,
                                .mask = memory->mask,
                                .failed = &failed};
    for (const fa_mask *mask = self->group->masks; mask < self->group->masks + self->group->mask_count;
         mask++) {
        expansion.key = mask->key.bytes;
        tensor->expand->launch(&(fa_launch){.expand = &expansion});
        fa_masked_sum_args args = {piece.count, memory->mask, mask->subtract, memory->words};
        part->fold->launch(&(fa_launch){.masked_sum = &args});
    }
    return !failed || fa_fail_openssl(err, "make a mask");
}

/* The most that plain updates with these totals could add up to. Only a site that breaks the protocol, or
 * values that would be refused in a plain update, can reach it. It keeps the sums finite. */
static double largest_sum(const fa_entry *entry, const fa_totals *totals)
{
    return fmin(2 * fa_dtype_max(entry->tensor->dtype) * totals->weight,
                fa_largest_term(entry->sum_dtype) * fmin((double)totals->count, totals->weight));
}

static void add_to_sums(const unmasking *self, const masked_tensor *tensor, fa_piece piece,
                        tile_memory *memory)
{
    const fa_aggregate *aggregate = self->rule->aggregate;
    const fa_entry *entry = tensor->entry;
    const fa_secure_terms *terms = &self->group->terms;
    fa_word_format format =
        fa_secure_format(terms, entry->tensor->dtype, entry->purpose == FA_STATISTIC, tensor->largest);
    fa_rescale_args args = {.count = piece.count,
                            .words = memory->words,
                            .reflects = terms->is_private,
                            .value = fmin(fa_word_value(&format, self->group->total_weight), DBL_MAX)};
    if (entry->purpose == FA_COUNTER) {
        args.limit = fa_counter_delta_limit(&self->totals);
        args.overwrite = true;
        args.sum = memory->deltas;
        tensor->rescale->launch(&(fa_launch){.rescale = &args});
        fa_add_counter_deltas(aggregate, entry, piece.first, piece.count, memory->deltas, &self->totals);
    } else {
        args.limit = largest_sum(entry, &self->totals);
        args.overwrite = !aggregate->tensors[entry - aggregate->schema->entries].has_sum;
        args.sum = fa_aggregate_sum(aggregate, entry, piece.first);
        tensor->rescale->launch(&(fa_launch){.rescale = &args});
    }
}

static bool unmask_tile(void *context, size_t index, void *scratch, fa_error *err)
{
    const unmasking *self = context;
    const masked_tensor *tensor = tensor_of_tile(self, index);
    fa_piece piece = {.first = (uint64_t)(index - tensor->first_tile) * FA_PIECE_VALUES};
    piece.count = fa_min(tensor->entry->elements - piece.first, FA_PIECE_VALUES);
    if (!add_survivors(self, tensor->entry, piece, scratch, err) ||
        !remove_masks(self, tensor, piece, scratch, err)) {
        return false;
    }
    add_to_sums(self, tensor, piece, scratch);
    return true;
}

/* ---- A group */

static int compare_name_with_client(const void *name, const void *update)
{
    return strcmp(name, (*(fa_staged_update *const *)update)->meta.client);
}

static int compare_clients(const void *left, const void *right)
{
    return compare_name_with_client((*(fa_staged_update *const *)left)->meta.client, right);
}

static bool find_survivors(unmasking *self, fa_error *err)
{
    const fa_update_buffer *buffer = self->rule->update_buffer;
    self->totals = (fa_totals){0};
    for (size_t k = 0; k < self->group->survivor_count; k++) {
        const char *name = self->group->survivors[k];
        fa_staged_update **found =
            bsearch(name, buffer->updates, buffer->count, sizeof *buffer->updates, compare_name_with_client);
        if (!found) {
            return fa_fail(err, FA_INCOMPLETE, "the masked update of '%s' is missing", name);
        }
        self->survivors[k] = *found;
        fa_totals one = fa_totals_of((*found)->meta.weight, true);
        fa_totals_merge(&self->totals, &one);
    }
    return true;
}

static void count_survivors(const unmasking *self)
{
    fa_aggregate *aggregate = self->rule->aggregate;
    for (size_t i = 0; i < self->tensor_count; i++) {
        const fa_entry *entry = self->tensors[i].entry;
        size_t index = (size_t)(entry - aggregate->schema->entries);
        fa_sum_keys keys = {self->totals};
        keys.totals.delta_weight = entry->purpose == FA_COUNTER ? 0 : self->totals.weight;
        fa_aggregate_count_many(aggregate, index, &keys);
        aggregate->tensors[index].has_sum = entry->elements > 0;
    }
}

static bool unmask_group(unmasking *self, const fa_unmasked_group *group, fa_error *err)
{
    self->group = group;
    if (!find_survivors(self, err)) {
        return false;
    }
    const fa_update_buffer files = {self->survivors, group->survivor_count};
    bool is_large = self->elements * (group->survivor_count + group->mask_count) >= WORTH_SHARING;
    fa_update_buffer_wake(&files);
    bool ok =
        fa_team_run(fa_engine_team(self->rule->engine), unmask_tile, self, self->tile_count, is_large, err);
    fa_update_buffer_rest(&files);
    count_survivors(self);
    return ok;
}

bool fa_unmask(const fa_rule_context *rule, const fa_unmasked_group *groups, size_t count, fa_error *err)
{
    fa_update_buffer *buffer = rule->update_buffer;
    if (count == 0) {
        return true;
    }
    if (buffer->count == 0) {
        return fa_fail(err, FA_INCOMPLETE, "the masked updates are missing");
    }
    qsort(buffer->updates, buffer->count, sizeof *buffer->updates, compare_clients);
    unmasking self = {rule};
    bool ok = list_tensors(&self, err);
    for (size_t i = 0; ok && i < count; i++) {
        ok = unmask_group(&self, &groups[i], err);
    }
    free(self.tensors);
    return ok;
}

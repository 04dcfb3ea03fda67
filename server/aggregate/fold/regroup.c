/* The entries are read once for each window of the sums, because they are much smaller than the sums. Each
 * pass collects the window's entries, and a counting sort orders them whenever the buffer is full. */
#include "server/aggregate/fold/regroup.h"

#include <string.h>

#include "core/checked.h"
#include "core/pager.h"
#include "kernels/element.h"

enum {
    CAPACITY = 3 * FA_PIECE_VALUES, /* entries */
    AIMED_FOR = CAPACITY / 8 * 7,   /* in a window, if they are spread evenly */
    MAX_WINDOWS = 64,               /* keeps the work linear in the number of entries */
    BUCKETS = 4096,
};

typedef struct {
    uint64_t index, value; /* a narrower value is in the first bytes */
} collected_entry;

typedef struct {
    char piece[FA_PIECE_SCRATCH];
    collected_entry collected[CAPACITY];
    uint64_t keys[CAPACITY], values[CAPACITY]; /* sorted, and packed in the part's own types */
    uint32_t starts[BUCKETS + 1];
} buffers;

_Static_assert(sizeof(buffers) <= FA_REGROUP_SCRATCH, "the buffers must fit in the scratch memory");

typedef struct {
    const fa_part *part;
    buffers *memory;
    uint64_t first, length; /* of the window, in elements */
    uint64_t bucket_length;
    size_t count; /* collected */
    fa_regroup_take *take;
    void *context;
} window;

static size_t bucket_of(const window *self, const collected_entry *entry)
{
    return (entry->index - self->first) / self->bucket_length;
}

static void flush(window *self)
{
    buffers *memory = self->memory;
    const collected_entry *end = memory->collected + self->count;
    size_t buckets = fa_divide_up(self->length, self->bucket_length);
    memset(memory->starts, 0, (buckets + 1) * sizeof *memory->starts);
    for (const collected_entry *entry = memory->collected; entry < end; entry++) {
        memory->starts[bucket_of(self, entry) + 1]++;
    }
    for (size_t bucket = 1; bucket < buckets; bucket++) {
        memory->starts[bucket] += memory->starts[bucket - 1];
    }
    size_t key_size = fa_dtype_size(self->part->key_dtype);
    size_t value_size = fa_dtype_size(self->part->dtype);
    for (const collected_entry *entry = memory->collected; entry < end; entry++) {
        size_t place = memory->starts[bucket_of(self, entry)]++;
        memcpy((char *)memory->keys + place * key_size, &entry->index, key_size); /* little-endian */
        memcpy((char *)memory->values + place * value_size, &entry->value, value_size);
    }
    fa_piece sorted = {
        .keys = memory->keys, .values = memory->values, .count = self->count, .width = 1, .stride = 1};
    self->take(self->context, &sorted);
    self->count = 0;
}

static void collect(window *self, const fa_piece *piece)
{
    const fa_part *part = self->part;
    size_t value_size = fa_dtype_size(part->dtype);
    for (size_t i = 0; i < piece->count; i++) {
        uint64_t index = (uint64_t)fa_index_load(part->key_dtype, piece->keys, i);
        if (index - self->first >= self->length) {
            continue;
        }
        collected_entry *entry = &self->memory->collected[self->count++];
        entry->index = index;
        memcpy(&entry->value, fa_input_at(part->dtype, piece->values, i), value_size);
        if (self->count == CAPACITY) {
            flush(self);
        }
    }
}

bool fa_regroup(const fa_staged_update *update, const fa_part *part, void *scratch, fa_regroup_take *take,
                void *context, fa_error *err)
{
    uint64_t elements = part->entry->elements;
    uint64_t windows = fa_min(part->value_count / AIMED_FOR + 1, MAX_WINDOWS);
    uint64_t slice = FA_PAGER_SLICE / fa_dtype_size(part->entry->fold_dtype);
    window self = {.part = part, .memory = scratch, .take = take, .context = context};
    self.length = fa_divide_up(fa_divide_up(elements, windows), slice) * slice;
    self.bucket_length = fa_divide_up(self.length / slice, BUCKETS) * slice;
    for (; self.first < elements; self.first += self.length) {
        fa_piece piece;
        for (uint64_t first = 0; first < part->value_count; first = fa_piece_end(&piece)) {
            if (!fa_piece_read(update, part, first, self.memory->piece, &piece, err)) {
                return false;
            }
            collect(&self, &piece);
        }
        flush(&self);
    }
    return true;
}

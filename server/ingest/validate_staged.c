#include "server/ingest/validate_staged.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/names.h"
#include "core/pages.h"
#include "core/scalar.h"
#include "server/ingest/piece.h"
#include "server/ingest/validate_sums.h"

enum {
    WINDOW = 1 << 24, /* indices that one pass looks for repeats among */
    BASE_BYTES = 1 << 16,
};

typedef struct {
    char piece[FA_PIECE_SCRATCH];
    uint64_t marks[WINDOW / 64]; /* all clear between passes */
    char base[BASE_BYTES];
} scratch;

typedef struct {
    const fa_staged_update *update;
    const fa_part *part;
    const fa_version *base;
    scratch *memory;
    bool is_variance;
    uint64_t base_first, base_count; /* the elements that memory->base holds */
} inspection;

/* Flips the mark of each index in the window from `low`. Going once sets them and finds any repeat, and going
 * again clears them, so the work follows the entries and not the tensor. `next` gets the least index beyond
 * the window. */
static bool flip_marks(const inspection *self, uint64_t low, bool setting, uint64_t *next, fa_error *err)
{
    const fa_part *part = self->part;
    *next = UINT64_MAX;
    for (uint64_t first = 0; first < part->key_count; first += FA_PIECE_VALUES) {
        size_t count = fa_min(part->key_count - first, FA_PIECE_VALUES);
        const void *keys = fa_piece_read_keys(self->update, part, first, count, self->memory->piece, err);
        if (!keys) {
            return false;
        }
        for (size_t i = 0; i < count; i++) {
            uint64_t index = (uint64_t)fa_index_load(part->key_dtype, keys, i);
            if (index - low >= WINDOW) {
                *next = index > low ? fa_min(*next, index) : *next;
                continue;
            }
            uint64_t *word = &self->memory->marks[(index - low) / 64];
            uint64_t bit = UINT64_C(1) << (index - low) % 64;
            if (setting && (*word & bit)) {
                return fa_fail(err, FA_BAD_INDEX,
                               "tensor '%s': index %" PRIu64 " is repeated, at entry %" PRIu64,
                               part->entry->tensor->name, index, first + i);
            }
            *word ^= bit;
        }
    }
    return true;
}

static bool check_repeats(const inspection *self, fa_error *err)
{
    for (uint64_t low = 0, next; low != UINT64_MAX; low = next) {
        if (!flip_marks(self, low, true, &next, err) || !flip_marks(self, low, false, &next, err)) {
            return false;
        }
    }
    return true;
}

/* From the version's file, since the model in memory may be turning into the next one. */
static bool load_base(inspection *self, uint64_t index, double *value, fa_error *err)
{
    const fa_entry *entry = self->part->entry;
    if (index - self->base_first >= self->base_count) {
        size_t wanted = self->part->unsorted ? 64 : BASE_BYTES / fa_dtype_size(entry->tensor->dtype);
        self->base_first = index;
        self->base_count = fa_min(entry->elements - index, wanted);
        if (!fa_version_read(self->base, entry, index, self->base_count, self->memory->base, err)) {
            return fa_fail(err, FA_STORAGE_FAILED, "the server could not read its model: %s", err->message);
        }
    }
    *value = fa_scalar_load(entry->tensor->dtype, self->memory->base, index - self->base_first);
    return true;
}

/* Only the last part of a name says what the tensor is. The rest names layers, such as a VAE's "z_mean". */
static bool is_called_mean(const char *name)
{
    const char *found = strstr(name, "mean");
    while (found && strpbrk(found, "./")) {
        found = strstr(found + 1, "mean");
    }
    return found != NULL;
}

/* Nothing says which statistics are variances. One is taken for a variance if it has positive values and no
 * negative one, unless it is called a mean. */
static bool find_if_variance(inspection *self, fa_error *err)
{
    const fa_entry *entry = self->part->entry;
    double value = 0;
    bool is_mean = is_called_mean(entry->tensor->name);
    for (uint64_t i = 0; !is_mean && i < entry->elements && value >= 0; i++) {
        if (!load_base(self, i, &value, err)) {
            return false;
        }
        self->is_variance = value >= 0 && (self->is_variance || value > 0);
    }
    return true;
}

static bool refuse_negative(const inspection *self, uint64_t index, double base, double delta, fa_error *err)
{
    return fa_fail(err, FA_OUT_OF_RANGE,
                   "tensor '%s': a compressed delta of %g from %g at index %" PRIu64
                   " would make a running variance negative; send statistics uncompressed%s",
                   self->part->entry->tensor->name, delta, base, index,
                   self->update->schema->statistics_unknown ? ", and start the run with --statistics" : "");
}

static bool check_piece_range(inspection *self, const fa_piece *piece, fa_error *err)
{
    const fa_part *part = self->part;
    const fa_tensor *model = part->entry->tensor;
    for (size_t i = 0; i < piece->count * piece->width; i++) {
        uint64_t index = piece->first + i;
        double delta = fa_scalar_load(part->dtype, piece->values, i);
        if (fa_part_is_indexed(part)) {
            index = (uint64_t)fa_index_load(part->key_dtype, piece->keys, i / piece->width) * piece->stride +
                    piece->column + i % piece->width;
        } else if (part->layout == FA_BLOCKS) {
            delta *= fa_scalar_load(part->key_dtype, piece->keys, i / part->block);
        }
        double base;
        if (!load_base(self, index, &base, err)) {
            return false;
        }
        if (self->is_variance && base + delta < 0) {
            return refuse_negative(self, index, base, delta, err);
        }
        if (fabs(base + delta) > fa_dtype_max(model->dtype)) {
            return fa_fail(err, FA_OUT_OF_RANGE,
                           "tensor '%s': a delta of %g from %g at index %" PRIu64
                           " would overflow the model's %s",
                           model->name, delta, base, index, fa_name_dtype(model->dtype));
        }
    }
    return true;
}

static bool check_piece_means(inspection *self, const fa_piece *piece, fa_error *err)
{
    fa_sum_keys keys;
    if (!fa_piece_read_totals(self->update, self->part, &keys, err)) {
        return false;
    }
    fa_sent_sum sum = {self->part, &keys};
    const fa_tensor *model = self->part->entry->tensor;
    double largest = fa_sum_largest_mean(sum);
    for (size_t i = 0; i < piece->count; i++) {
        double base;
        if (!load_base(self, piece->first + i, &base, err)) {
            return false;
        }
        double mean = fa_sum_mean(sum, piece->values, i, base);
        if (fabs(mean) > largest) {
            return fa_fail(err, FA_OUT_OF_RANGE,
                           "tensor '%s': a mean of %g at index %" PRIu64 " would overflow the model's %s",
                           model->name, mean, piece->first + i, fa_name_dtype(model->dtype));
        }
    }
    return true;
}

static bool check_range(inspection *self, fa_error *err)
{
    fa_piece piece;
    for (uint64_t first = 0; first < self->part->value_count; first = fa_piece_end(&piece)) {
        if (!fa_piece_read(self->update, self->part, first, self->memory->piece, &piece, err) ||
            !(self->part->layout == FA_SUM ? check_piece_means : check_piece_range)(self, &piece, err)) {
            return false;
        }
    }
    return true;
}

bool fa_validate_staged_is_needed(const fa_staged_update *update)
{
    for (size_t i = 0; update->stage.size > 0 && i < update->part_count; i++) {
        const fa_part *part = &update->parts[i];
        if (part->unsorted || part->near_overflow || part->may_spoil_variance) {
            return true;
        }
    }
    return false;
}

bool fa_validate_staged(const fa_staged_update *update, const fa_version *base, const fa_entry **at_fault,
                        fa_error *err)
{
    scratch *memory = fa_pages_map(sizeof *memory, err);
    bool ok = memory != NULL;
    for (size_t i = 0; ok && i < update->part_count; i++) {
        const fa_part *part = &update->parts[i];
        inspection self = {.update = update, .part = part, .base = base, .memory = memory};
        ok = (!part->unsorted || check_repeats(&self, err)) &&
             (!part->may_spoil_variance || find_if_variance(&self, err)) &&
             (!(part->near_overflow || self.is_variance) || check_range(&self, err));
        *at_fault = ok ? NULL : part->entry;
    }
    fa_pages_unmap(memory, sizeof *memory);
    return ok;
}

/* The model is cut into ranges once. Threads take ranges as they come, but each has its own sums, and those
 * are added in the model's order: so neither the threads, the batch nor the order of an update's tensors
 * shows. A batch goes through each piece of the base together, while that is in cache.
 *
 * Squares can leave the range of f64 where the norm does not. An update whose sum shows that is measured
 * again in other units.
 *
 * An estimate reads the stretches that ingest/sample.h chooses, and scales them up. */
#include "server/aggregate/fold/norm_meter.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "kernels/norm/norm.h"
#include "server/ingest/sample.h"

#define FAR_UNIT 0x1p600
#define LEAST_SOUND_SQUARES 0x1p-900 /* from here up, all that underflowed is below the last bit */

enum {
    RANGE_ELEMENTS = FA_SAMPLE_RANGE,
    RANGE_PIECES = RANGE_ELEMENTS / FA_PIECE_VALUES,
    WORTH_SHARING = 1 << 17, /* elements */
};

typedef struct {
    const fa_part *part; /* NULL where there is nothing to measure */
    const fa_kernel *kernel;
} job;

typedef struct {
    size_t tensor;
    uint64_t first; /* among each part's values, of which there are at most the tensor's elements */
    double squares[FA_MAX_BATCH];
} norm_range;

struct fa_norm_meter {
    const fa_schema *schema;
    bool of_controls;
    fa_team *team;
    job (*jobs)[FA_MAX_BATCH]; /* by tensor, then by update */
    norm_range *ranges;
    size_t range_count;
};

typedef struct {
    fa_norm_meter *meter;
    fa_staged_update *const *batch;
    size_t count;
    const fa_version *base;
    bool samples;
    double unit;
} pass;

static bool is_measured(const fa_norm_meter *meter, const fa_entry *entry)
{
    return !entry->frozen && entry->purpose != FA_COUNTER &&
           (entry->purpose == FA_CONTROL) == meter->of_controls;
}

fa_norm_meter *fa_norm_meter_create(const fa_schema *schema, bool of_controls, fa_team *team, fa_error *err)
{
    size_t ranges = 1;
    for (size_t i = 0; i < schema->count; i++) {
        ranges += fa_divide_up(schema->entries[i].elements, RANGE_ELEMENTS);
    }
    fa_norm_meter *meter = malloc(sizeof *meter);
    if (meter) {
        *meter = (fa_norm_meter){.schema = schema,
                                 .of_controls = of_controls,
                                 .team = team,
                                 .jobs = calloc(schema->count + 1, sizeof *meter->jobs),
                                 .ranges = calloc(ranges, sizeof *meter->ranges)};
    }
    if (!meter || !meter->jobs || !meter->ranges) {
        fa_norm_meter_free(meter);
        fa_fail_memory(err);
        return NULL;
    }
    for (size_t i = 0; i < schema->count; i++) {
        const fa_entry *entry = &schema->entries[i];
        for (uint64_t first = 0; is_measured(meter, entry) && first < entry->elements;
             first += RANGE_ELEMENTS) {
            meter->ranges[meter->range_count++] = (norm_range){.tensor = i, .first = first};
        }
    }
    return meter;
}

void fa_norm_meter_free(fa_norm_meter *meter)
{
    if (meter) {
        free(meter->jobs);
        free(meter->ranges);
        free(meter);
    }
}

static const fa_kernel *choose_kernel(const fa_schema *schema, const fa_part *part, fa_error *err)
{
    fa_tensor sent = fa_part_as_sent(part);
    fa_operands operands = {.model = part->entry->tensor, .sent = &sent, .delta = part->is_delta};
    fa_abstract abstract;
    return fa_schema_match(schema, fa_op_find(FA_OP_NORM), &operands, &abstract, err);
}

static bool assign_jobs(fa_norm_meter *meter, const fa_staged_update *update, size_t k, fa_error *err)
{
    for (size_t i = 0; i < update->part_count; i++) {
        const fa_part *part = &update->parts[i];
        if (part->fold && part->layout != FA_SUM && is_measured(meter, part->entry)) {
            const fa_kernel *kernel = choose_kernel(meter->schema, part, err);
            if (!kernel) {
                return false;
            }
            meter->jobs[part->entry - meter->schema->entries][k] = (job){part, kernel};
        }
    }
    return true;
}

static const void *read_base(const pass *self, const fa_entry *entry, fa_stretch read, void *scratch,
                             fa_error *err)
{
    if (self->base) {
        return fa_version_read(self->base, entry, read.first, read.count, scratch, err) ? scratch : NULL;
    }
    return fa_schema_values(self->meter->schema, entry, read.first);
}

/* It is empty if the part has no more in this range. */
static fa_stretch choose_stretch(const pass *self, size_t k, const norm_range *at, const fa_part *part,
                                 size_t index)
{
    if (self->samples) {
        return fa_sample_stretch(self->batch[k], part, at->first, index);
    }
    uint64_t values = fa_min(part->value_count - fa_min(at->first, part->value_count), RANGE_ELEMENTS);
    uint64_t skipped = fa_min(index * FA_PIECE_VALUES, values);
    return (fa_stretch){at->first + skipped, fa_min(values - skipped, FA_PIECE_VALUES), 1};
}

/* Parts that hold full weights are dense, so they all have the same stretch, and share its base. */
static bool measure_stretch(const pass *self, norm_range *at, size_t index, char *scratch, fa_error *err)
{
    const void *base = NULL;
    for (size_t k = 0; k < self->count; k++) {
        const job *next = &self->meter->jobs[at->tensor][k];
        fa_stretch read = next->part ? choose_stretch(self, k, at, next->part, index) : (fa_stretch){0};
        if (read.count == 0) {
            continue;
        }
        fa_piece piece = {.first = read.first, .count = read.count};
        if (self->samples
                ? !fa_sample_read(self->batch[k], next->part, at->first, index, scratch, &piece, err)
                : !fa_piece_read_run(self->batch[k], next->part, scratch, &piece, err)) {
            return false;
        }
        double squares = 0;
        fa_norm_args args = {.count = read.count,
                             .values = piece.values,
                             .scales = piece.keys,
                             .block = next->part->block,
                             .unit = self->unit,
                             .squares = &squares};
        if (!next->part->is_delta) {
            base = base ? base : read_base(self, next->part->entry, read, scratch + FA_PIECE_SCRATCH, err);
            if (!base) {
                return false;
            }
            args.base = base;
        }
        next->kernel->launch(&(fa_launch){.norm = &args, .workspace = scratch + 2 * FA_PIECE_SCRATCH});
        at->squares[k] += squares * read.factor;
    }
    return true;
}

static bool measure_range(void *context, size_t index, void *scratch, fa_error *err)
{
    const pass *self = context;
    norm_range *at = &self->meter->ranges[index];
    memset(at->squares, 0, sizeof at->squares);
    uint64_t values = fa_min(self->meter->schema->entries[at->tensor].elements - at->first, RANGE_ELEMENTS);
    size_t stretches = self->samples ? FA_SAMPLE_STRATA : fa_divide_up(values, FA_PIECE_VALUES);
    for (size_t i = 0; i < stretches; i++) {
        if (!measure_stretch(self, at, i, scratch, err)) {
            return false;
        }
    }
    return true;
}

/* Gives each update's sum of squares, in the pass's unit. */
static bool run(pass *self, double *squares, fa_error *err)
{
    fa_norm_meter *meter = self->meter;
    memset(meter->jobs, 0, meter->schema->count * sizeof *meter->jobs);
    uint64_t elements = 0;
    for (size_t k = 0; k < self->count; k++) {
        if (!assign_jobs(meter, self->batch[k], k, err)) {
            return false;
        }
        elements += self->batch[k]->elements;
    }
    elements /= self->samples ? RANGE_ELEMENTS / FA_SAMPLE_VALUES : 1;
    if (!fa_team_run(meter->team, measure_range, self, meter->range_count, elements >= WORTH_SHARING, err)) {
        return false;
    }
    for (size_t k = 0; k < self->count; k++) {
        squares[k] = 0;
        for (size_t i = 0; i < meter->range_count; i++) {
            squares[k] += meter->ranges[i].squares[k];
        }
    }
    return true;
}

/* The updates all have the same base. */
static bool measure_together(fa_norm_meter *meter, fa_staged_update *const *batch, size_t count, bool samples,
                             double *norms, fa_error *err)
{
    const fa_version *base = batch[0]->base;
    double squares[FA_MAX_BATCH] = {0};
    if (!run(&(pass){meter, batch, count, base, samples, 1}, squares, err)) {
        return false;
    }
    for (size_t k = 0; k < count; k++) {
        if (batch[k]->meta.relayed > 0) {
            norms[k] = NAN; /* a mean of many could not be compared with one client's */
            continue;
        }
        double unit = isinf(squares[k]) ? 1 / FAR_UNIT : squares[k] < LEAST_SOUND_SQUARES ? FAR_UNIT : 1;
        if (unit != 1 && !run(&(pass){meter, batch + k, 1, base, samples, unit}, squares + k, err)) {
            return false;
        }
        norms[k] = sqrt(squares[k]) / unit;
    }
    return true;
}

bool fa_norm_meter_measure(fa_norm_meter *meter, fa_staged_update *const *batch, size_t count, bool samples,
                           double *norms, fa_error *err)
{
    bool ok = true;
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        while (end < count && batch[end]->base == batch[first]->base) {
            end++;
        }
        ok = measure_together(meter, batch + first, end - first, samples, norms + first, err);
    }
    return ok;
}

/* A factor below the normal range has so few bits that rounding could carry the delta well past the bound. It
 * is dropped instead. */
double fa_clipping_scale(const fa_schema *schema, double bound, double norm, double weight)
{
    if (!(norm > bound)) {
        return 1;
    }
    double scale = bound / norm;
    double least = schema->rules.accumulate == FA_F32 ? FLT_MIN : DBL_MIN;
    return scale * fmin(weight, 1) < least ? 0 : scale;
}

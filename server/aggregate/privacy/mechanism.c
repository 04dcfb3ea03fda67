/* A private run freezes all but floats, and sums those in f64. So its sums are one array of doubles, and the
 * noise takes no notice of where one tensor ends and the next begins. */
#include "server/aggregate/privacy/mechanism.h"

#include <assert.h>
#include <openssl/rand.h>

#include "core/checked.h"
#include "core/pager.h"
#include "kernels/noise/noise.h"
#include "server/aggregate/fold/engine.h"

enum {
    PIECE_VALUES = 1 << 13, /* with its random words, it stays in a core's own cache */
    WORTH_SHARING = 4,      /* pieces */
};

_Static_assert(2 * sizeof(uint64_t) * PIECE_VALUES <= FA_ENGINE_SCRATCH, "a piece's words fit in scratch");

typedef struct {
    const fa_kernel *kernel; /* NULL if no tensor needs it */
    double deviation;
    double *sums;
    uint64_t count;
} drawing;

static bool match_kernel(const fa_schema *schema, drawing *self, fa_error *err)
{
    const fa_op *op = fa_op_find(FA_OP_NOISE);
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        if (entry->frozen) {
            continue;
        }
        fa_abstract abstract;
        fa_operands operands = {.model = entry->tensor, .accumulate = entry->sum_dtype};
        self->kernel = fa_schema_match(schema, op, &operands, &abstract, err);
        if (!self->kernel) {
            return false;
        }
        assert(entry->sum_dtype == FA_F64 && entry->sum_offset % sizeof(double) == 0);
    }
    return true;
}

/* Counts a zero delta for each place in the round that did not send this tensor. If a restart has made the
 * round smaller than it already was, that is a negative number of them, and the formula still holds. */
static void fill_round(fa_aggregate *aggregate, size_t tensor, uint64_t size)
{
    const fa_entry *entry = &aggregate->schema->entries[tensor];
    fa_tensor_sum *sum = &aggregate->tensors[tensor];
    if (!sum->has_sum) {
        fa_pager_zero(fa_aggregate_sum(aggregate, entry, 0), entry->elements * sizeof(double));
        sum->has_sum = true;
    }
    sum->totals.delta_weight += (double)size - sum->totals.weight;
    sum->totals.weight = (double)size;
    sum->totals.count = size;
}

static bool draw_piece(void *context, size_t index, void *scratch, fa_error *err)
{
    const drawing *self = context;
    uint64_t first = (uint64_t)index * PIECE_VALUES;
    fa_noise_args args = {.count = fa_min(self->count - first, PIECE_VALUES),
                          .random = scratch,
                          .deviation = self->deviation,
                          .sum = self->sums + first};
    if (RAND_priv_bytes(scratch, (int)(fa_noise_words(args.count) * sizeof(uint64_t))) != 1) {
        return fa_fail(err, FA_IO, "OpenSSL gives no random bytes for the noise");
    }
    self->kernel->launch(&(fa_launch){.noise = &args});
    return true;
}

bool fa_mechanism_apply(const fa_privacy_options *options, double clip_norm, uint64_t clients_per_round,
                        fa_aggregate *aggregate, fa_team *team, fa_error *err)
{
    const fa_schema *schema = aggregate->schema;
    drawing self = {.deviation = options->noise * clip_norm,
                    .sums = (double *)aggregate->sums,
                    .count = schema->sum_bytes / sizeof(double)};
    if (!match_kernel(schema, &self, err)) {
        return false;
    }
    for (size_t i = 0; i < schema->count; i++) {
        if (!schema->entries[i].frozen) {
            fill_round(aggregate, i, clients_per_round);
        }
    }
    size_t pieces = self.kernel ? fa_divide_up(self.count, PIECE_VALUES) : 0;
    return fa_team_run(team, draw_piece, &self, pieces, pieces >= WORTH_SHARING, err);
}

#include "kernels/trial.h"

#include "core/checked.h"
#include "core/clock.h"
#include "kernels/op.h"

enum {
    TRIES = 15
};

#define PATIENCE FA_SECOND /* for one comparison */

/* Two full batches, in the server's pieces. They are larger than the caches, as the updates are wherever
 * folding takes a noticeable time. */
static const fa_sample_plan plan = {.seed = 1,
                                    .elements = 4000000,
                                    .updates = 2 * FA_MAX_BATCH,
                                    .batch = FA_MAX_BATCH,
                                    .piece = 1 << 15,
                                    .sparsity = 1,
                                    .width = 1,
                                    .block = FA_MIN_BLOCK,
                                    .fresh = true,
                                    .whole_weights = true};

static uint64_t thread_time(void)
{
    return fa_clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static uint64_t time_kernel(const fa_kernel *kernel, fa_sample *sample)
{
    uint64_t start = thread_time();
    fa_op_find(kernel->op)->evaluate_kernel(sample, kernel);
    return fa_max(thread_time() - start, 1);
}

/* The two take turns and each one's best time counts, so other work on the machine affects both alike. */
static bool compare(const fa_kernel *blas, const fa_kernel *simd, fa_comparison *result, fa_error *err)
{
    fa_sample sample = {0};
    bool ok = fa_sample_create(&sample, blas->op, &blas->params, &plan, err);
    if (ok) {
        uint64_t began = thread_time();
        uint64_t blas_time = time_kernel(blas, &sample);
        uint64_t simd_time = time_kernel(simd, &sample);
        for (int try = 1; try < TRIES && thread_time() - began < PATIENCE; try++) {
            blas_time = fa_min(blas_time, time_kernel(blas, &sample));
            simd_time = fa_min(simd_time, time_kernel(simd, &sample));
        }
        *result =
            (fa_comparison){fa_name_of("%s", blas->name), (unsigned)fa_divide_up(100 * blas_time, simd_time)};
    }
    fa_sample_free(&sample);
    return ok;
}

bool fa_trial_run(fa_calibration *measured, fa_error *err)
{
    *measured = (fa_calibration){.count = 0};
    fa_factory *factory = fa_factory_create(FA_BACKEND_SIMD, err);
    bool ok = factory != NULL;
    for (size_t i = 0; ok && i < fa_factory_count(factory) && measured->count < FA_MAX_COMPARISONS; i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        if (kernel->backend != FA_BACKEND_BLAS) {
            continue;
        }
        const fa_kernel *rival = fa_factory_match(factory, kernel->op, &kernel->params, err);
        if (rival->backend == FA_BACKEND_SIMD) {
            ok = compare(kernel, rival, &measured->comparisons[measured->count++], err);
        }
    }
    fa_factory_free(factory);
    return ok;
}

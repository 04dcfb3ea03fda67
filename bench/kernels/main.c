/* Times every registered kernel through its op's kernel evaluator, so it knows no kernel or op by name. */
#include <string.h>

#include "core/clock.h"
#include "kernels/op.h"
#include "read_rate.h"
#include "report.h"

#define PATIENCE (2 * FA_SECOND)

typedef struct {
    settings chosen;
    fa_factory *factory;
    report results;
} bench;

static bool is_wanted(const bench *self, const fa_kernel *kernel)
{
    const char *filter = self->chosen.filter;
    return kernel->launch &&
           (!filter || strstr(kernel->name, filter) || strstr(fa_backend_name(kernel->backend), filter) ||
            strstr(fa_isa_name(kernel->isa), filter));
}

static double best_seconds(const bench *self, const fa_kernel *kernel, fa_sample *sample)
{
    const fa_op *op = fa_op_find(kernel->op);
    uint64_t best = UINT64_MAX;
    uint64_t began = thread_time();
    for (uint64_t repeat = 0; repeat < self->chosen.repeats && thread_time() - began < PATIENCE; repeat++) {
        uint64_t start = thread_time();
        op->evaluate_kernel(sample, kernel);
        best = fa_min(best, thread_time() - start);
    }
    return fa_seconds(fa_max(best, 1));
}

static bool make_sample(const settings *chosen, const fa_kernel *kernel, fa_sample *sample, fa_error *err)
{
    fa_sample_plan plan = {
        .seed = 1,
        .elements = chosen->values,
        .updates = chosen->updates,
        .batch = chosen->batch,
        .piece = chosen->piece,
        .sparsity = chosen->sparsity,
        .width = chosen->width,
        .block = chosen->block,
        .fresh = true,
    };
    return fa_sample_create(sample, kernel->op, &kernel->params, &plan, err);
}

/* Times the kernel that auto selects and its rivals, all on one sample. */
static bool measure_rivals(bench *self, const fa_kernel *selected, fa_error *err)
{
    fa_sample sample = {0};
    bool made = false;
    bool ok = true;
    for (size_t i = 0; ok && i < fa_factory_count(self->factory); i++) {
        const fa_kernel *kernel = fa_factory_at(self->factory, i);
        if (strcmp(kernel->name, selected->name) == 0 && is_wanted(self, kernel)) {
            made = made || make_sample(&self->chosen, kernel, &sample, err);
            ok = made && report_add(&self->results, kernel, kernel == selected, &sample,
                                    best_seconds(self, kernel, &sample), err);
        }
    }
    fa_sample_free(&sample);
    return ok;
}

static bool check_filter(const bench *self, fa_error *err)
{
    for (size_t i = 0; i < fa_factory_count(self->factory); i++) {
        if (is_wanted(self, fa_factory_at(self->factory, i))) {
            return true;
        }
    }
    return fa_fail(err, FA_INVALID, "no kernel on this CPU matches --filter; `fedagg kernels` lists them");
}

static bool run(bench *self, fa_error *err)
{
    const settings *chosen = &self->chosen;
    double memory_rate;
    self->factory = fa_factory_create(FA_BACKEND_AUTO, err);
    if (!self->factory || !check_filter(self, err) ||
        !measure_memory_rate(chosen->updates * chosen->values * sizeof(float), chosen->repeats, &memory_rate,
                             err) ||
        !report_begin(&self->results, chosen, memory_rate, err)) {
        return false;
    }
    for (size_t i = 0; i < fa_factory_count(self->factory); i++) {
        const fa_kernel *kernel = fa_factory_at(self->factory, i);
        if (fa_factory_selects(self->factory, kernel) && !measure_rivals(self, kernel, err)) {
            return false;
        }
    }
    return report_end(&self->results, err);
}

int main(int argc, char **argv)
{
    if (fa_options_want_help(argc, argv)) {
        fa_options_print_help(&settings_syntax, stdout);
        return 0;
    }
    bench self = {0};
    fa_error err;
    int status = 2;
    if (fa_options_parse(&settings_syntax, argc, argv, &self.chosen, &err)) {
        status = run(&self, &err) ? 0 : 1;
    }
    if (status != 0) {
        fprintf(stderr, "fedagg-bench-kernels: %s\n", err.message);
    }
    json_decref(self.results.document);
    fa_factory_free(self.factory);
    return status;
}

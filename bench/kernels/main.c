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

static bool holds_any(const char *text, const char *choices)
{
    while (*choices) {
        size_t length = strcspn(choices, "|");
        if (memmem(text, strlen(text), choices, length)) {
            return true;
        }
        choices += length + (choices[length] == '|');
    }
    return false;
}

static bool is_wanted(const bench *self, const fa_kernel *kernel)
{
    const char *filter = self->chosen.filter;
    if (!kernel->launch || (self->chosen.skip_reference && kernel->backend == FA_BACKEND_REFERENCE)) {
        return false;
    }
    return !filter || holds_any(kernel->name, filter) ||
           holds_any(fa_backend_name(kernel->backend), filter) || holds_any(fa_isa_name(kernel->isa), filter);
}

static bool measure_kernel(bench *self, const fa_kernel *kernel, bool is_auto, fa_sample *sample,
                           fa_error *err)
{
    const fa_op *op = fa_op_find(kernel->op);
    tries timed = {.bytes = sample->input_bytes};
    uint64_t began = thread_time();
    while (timed.count < self->chosen.repeats && thread_time() - began < PATIENCE) {
        uint64_t start = thread_time();
        op->evaluate_kernel(sample, kernel);
        timed.seconds[timed.count++] = seconds_since(start);
    }
    return report_add(&self->results, kernel, is_auto, sample, &timed, err);
}

static bool make_sample(const settings *chosen, const fa_kernel *kernel, fa_sample *sample, fa_error *err)
{
    fa_sample_plan plan = {
        .seed = 1,
        .elements = chosen->values,
        .updates = chosen->updates,
        .batch = chosen->batch,
        .sweep = chosen->sweep,
        .piece = chosen->piece,
        .sparsity = chosen->sparsity,
        .width = chosen->width,
        .block = chosen->block,
        .ascending = chosen->ascending,
        .whole_weights = !chosen->fractional_weights,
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
            ok = made && measure_kernel(self, kernel, kernel == selected, &sample, err);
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
    tries reading;
    self->factory = fa_factory_create(FA_BACKEND_AUTO, err);
    if (!self->factory || !check_filter(self, err) ||
        !measure_reading(chosen->updates * chosen->values * sizeof(float), chosen->repeats, &reading, err) ||
        !report_begin(&self->results, chosen, &reading, err)) {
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

#include "report.h"

#include <inttypes.h>

#include "kernels/factory.h"

/* The GB/s of each try, or NULL, which makes json_pack fail. */
static json_t *rates_json(const tries *timed)
{
    json_t *rates = json_array();
    for (size_t i = 0; i < timed->count; i++) {
        if (json_array_append_new(rates, json_real((double)timed->bytes / timed->seconds[i] / 1e9)) != 0) {
            json_decref(rates);
            return NULL;
        }
    }
    return rates;
}

bool report_begin(report *self, const settings *chosen, const tries *reading, fa_error *err)
{
    double memory_rate = (double)reading->bytes / tries_best(reading);
    self->memory_rate = memory_rate;
    if (chosen->json) {
        self->document = json_pack("{sI sI sI sI sI sI sI sf so s[]}", "values", (json_int_t)chosen->values,
                                   "updates", (json_int_t)chosen->updates, "batch", (json_int_t)chosen->batch,
                                   "piece", (json_int_t)chosen->piece, "sparsity",
                                   (json_int_t)chosen->sparsity, "width", (json_int_t)chosen->width, "block",
                                   (json_int_t)chosen->block, "memory_read_gb_per_second", memory_rate / 1e9,
                                   "memory_read_tries", rates_json(reading), "kernels");
        return self->document || fa_fail_memory(err);
    }
    printf("%" PRIu64 " updates of %" PRIu64 " values, %" PRIu64 " to a launch, in one thread's CPU time.\n"
           "Plain memory reading: %.2f GB/s.\n"
           "Input counts what a kernel consumes; traffic adds what it reads and writes of its output.\n"
           "A * marks the choice of auto.\n\n",
           chosen->updates, chosen->values, chosen->batch, memory_rate / 1e9);
    printf("  %-34s %-9s %-6s %9s %11s %7s %13s %7s\n", "Kernel", "Back end", "ISA", "ms", "Input GB/s",
           "/ read", "Traffic GB/s", "/ read");
    return true;
}

bool report_add(report *self, const fa_kernel *kernel, bool is_auto, const fa_sample *sample,
                const tries *timed, fa_error *err)
{
    const char *backend = fa_backend_name(kernel->backend);
    double seconds = tries_best(timed);
    double input = (double)sample->input_bytes / seconds;
    double traffic = (double)(sample->input_bytes + sample->output_bytes) / seconds;
    if (self->document) {
        json_t *row = json_pack(
            "{ss ss ss sb sf sf sf sf sf so}", "name", kernel->name, "backend", backend, "isa",
            fa_isa_name(kernel->isa), "auto", is_auto, "seconds", seconds, "input_gb_per_second", input / 1e9,
            "input_to_read", input / self->memory_rate, "traffic_gb_per_second", traffic / 1e9,
            "traffic_to_read", traffic / self->memory_rate, "input_tries", rates_json(timed));
        return json_array_append_new(json_object_get(self->document, "kernels"), row) == 0 ||
               fa_fail_memory(err);
    }
    printf("%c %-34s %-9s %-6s %9.2f %11.2f %7.2f %13.2f %7.2f\n", is_auto ? '*' : ' ', kernel->name, backend,
           fa_isa_name(kernel->isa), seconds * 1e3, input / 1e9, input / self->memory_rate, traffic / 1e9,
           traffic / self->memory_rate);
    fflush(stdout);
    return true;
}

bool report_end(const report *self, fa_error *err)
{
    if (self->document && (json_dumpf(self->document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(5)) != 0 ||
                           putchar('\n') == EOF)) {
        return fa_fail_errno(err, "cannot print the results");
    }
    return true;
}

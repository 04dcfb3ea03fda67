#include <jansson.h>
#include <libgen.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "kernels/factory.h"
#include "kernels/self_test.h"
#include "kernels/trial.h"

typedef struct {
    fa_backend backend;
    bool self_test, calibrate, json;
} kernels_settings;

static bool read_backend(const char *text, void *field, fa_error *err)
{
    return fa_backend_parse(text, field, err);
}

/* clang-format off */
static const fa_option options[] = {
    {"self-test", FA_OPTION_SWITCH, offsetof(kernels_settings, self_test),
     .help = "Test each kernel that this CPU can run against the definition of its operation."},
    {"calibrate", FA_OPTION_SWITCH, offsetof(kernels_settings, calibrate),
     .help = "Time BLAS against SIMD, and save the result in ~/.cache/fedagg for auto to choose by."},
    {"kernel-backend", FA_OPTION_CUSTOM, offsetof(kernels_settings, backend),
     .placeholder = "auto|blas|simd|reference", .fallback = "auto", .read = read_backend,
     .help = "Show what serve would select with this option."},
    {"json", FA_OPTION_SWITCH, offsetof(kernels_settings, json), .help = "Print JSON."},
};
/* clang-format on */

static const fa_syntax syntax = {
    .command = "kernels",
    .usage = "[options]",
    .about = "List the registered kernels, and show which of them this CPU selects.",
    .examples = "  fedagg kernels --kernel-backend blas\n"
                "  fedagg kernels --calibrate\n"
                "  fedagg kernels --self-test\n",
    .groups = {{"Options", FA_REGISTRY("option", options)}},
};

/* "simd/avx2", or "blas" for a kernel that runs on any CPU. */
static fa_name name_variant(const fa_kernel *kernel)
{
    bool portable = kernel->isa == FA_ISA_ANY;
    return fa_name_of("%s%s%s", fa_backend_name(kernel->backend), portable ? "" : "/",
                      portable ? "" : fa_isa_name(kernel->isa));
}

static void print_row(const fa_factory *factory, const fa_kernel *shown)
{
    fa_error unmatched;
    const fa_kernel *match = fa_factory_match(factory, shown->op, &shown->params, &unmatched);
    fa_name selected = match ? name_variant(match) : (fa_name){"none"};
    printf("%-31s  %-11s ", shown->name, selected.text);
    for (size_t i = 0; i < fa_factory_count(factory); i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        if (strcmp(kernel->name, shown->name) == 0) {
            printf(kernel->launch ? " %s" : " [%s]", name_variant(kernel).text);
        }
    }
    putchar('\n');
}

static bool is_first_of_its_name(const fa_factory *factory, size_t index)
{
    size_t first = 0;
    while (strcmp(fa_factory_at(factory, first)->name, fa_factory_at(factory, index)->name) != 0) {
        first++;
    }
    return first == index;
}

static void print_table(const fa_factory *factory)
{
    printf("%-31s  %-11s  %s\n", "Kernel", "Selected", "Registered ([...] cannot run on this CPU)");
    for (size_t i = 0; i < fa_factory_count(factory); i++) {
        if (is_first_of_its_name(factory, i)) {
            print_row(factory, fa_factory_at(factory, i));
        }
    }
}

static void print_reasons(const fa_factory *factory)
{
    const char *heading = "\nWhere both BLAS and SIMD can run:\n";
    for (size_t i = 0; i < fa_factory_count(factory); i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        fa_name reason;
        if (fa_factory_explain(factory, kernel, &reason)) {
            printf("%s  %-29s  %-11s  %s\n", heading, kernel->name, name_variant(kernel).text, reason.text);
            heading = "";
        }
    }
}

/* The directory comes first, so that a user who cannot write there does not wait for the measurement. */
static bool calibrate(fa_error *err)
{
    fa_path path = fa_calibration_path();
    if (path.text[0] == '\0') {
        return fa_fail(err, FA_INVALID,
                       "cannot save a calibration: set HOME or XDG_CACHE_HOME to an absolute path");
    }
    fa_path directory = path;
    fa_calibration measured;
    return fa_fs_make_directory(dirname(directory.text), err) && fa_trial_run(&measured, err) &&
           fa_temp_file_text(path.text, fa_calibration_format(&measured).text, err);
}

/* Returns "passed", "failed" or "skipped". Failures are reported and counted here. */
static const char *run_self_test(const fa_kernel *kernel, size_t *failures)
{
    fa_error err;
    if (!kernel->launch) {
        return "skipped";
    }
    if (fa_kernel_self_test(kernel, &err)) {
        return "passed";
    }
    fa_command_fail(&err);
    ++*failures;
    return "failed";
}

static void print_self_test(const fa_factory *factory, size_t *failures)
{
    size_t tested = 0;
    for (size_t i = 0; i < fa_factory_count(factory); i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        run_self_test(kernel, failures);
        tested += kernel->launch != NULL;
    }
    printf("%zu kernels passed, %zu failed, and %zu cannot run on this CPU.\n", tested - *failures, *failures,
           fa_factory_count(factory) - tested);
}

static bool print_json(const fa_factory *factory, const kernels_settings *settings, size_t *failures,
                       fa_error *err)
{
    json_t *document = json_pack("{ss s[]}", "kernel_backend", fa_backend_name(settings->backend), "kernels");
    bool ok = document != NULL;
    for (size_t i = 0; ok && i < fa_factory_count(factory); i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        fa_name reason;
        json_t *row = json_pack("{ss ss ss ss sI sb sb ss* ss*}", "name", kernel->name, "op", kernel->op,
                                "backend", fa_backend_name(kernel->backend), "isa", fa_isa_name(kernel->isa),
                                "workspace_bytes", (json_int_t)kernel->workspace_bytes, "supported",
                                kernel->launch != NULL, "selected", fa_factory_selects(factory, kernel),
                                "reason", fa_factory_explain(factory, kernel, &reason) ? reason.text : NULL,
                                "self_test", settings->self_test ? run_self_test(kernel, failures) : NULL);
        ok = json_array_append_new(json_object_get(document, "kernels"), row) == 0;
    }
    ok = ok && fa_output_json(json_dumps(document, JSON_COMPACT));
    json_decref(document);
    return ok || fa_fail_memory(err);
}

static bool show(const fa_factory *factory, const kernels_settings *settings, fa_error *err)
{
    size_t failures = 0;
    if (settings->json) {
        if (!print_json(factory, settings, &failures, err)) {
            return false;
        }
    } else if (settings->self_test) {
        print_self_test(factory, &failures);
    } else if (settings->calibrate) {
        printf("Saved the calibration in %s.\n", fa_calibration_path().text);
        print_reasons(factory);
    } else {
        print_table(factory);
        print_reasons(factory);
    }
    return failures == 0 || fa_fail(err, FA_CORRUPT, "the self-test failed");
}

int fa_command_kernels(int argc, char **argv)
{
    kernels_settings settings = {0};
    int status;
    if (!fa_command_parse(&syntax, argc, argv, &settings, &status)) {
        return status;
    }
    fa_error err;
    if (settings.calibrate && !calibrate(&err)) {
        return fa_command_fail(&err);
    }
    fa_factory *factory = fa_factory_create(settings.backend, &err);
    bool ok = factory && show(factory, &settings, &err);
    fa_factory_free(factory);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

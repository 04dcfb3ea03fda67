/* A load generator for small updates. It starts no server, so that the same load can be put on any. */
#include "burst.h"
#include "core/clock.h"
#include "server/base/options/options.h"

#define FIELD(member) offsetof(settings, member)

typedef struct {
    const char *file;
    burst_plan plan;
} settings;

/* clang-format off */
static const fa_option options[] = {
    {"server", FA_OPTION_TEXT, FIELD(plan.server), .placeholder = "HOST:PORT", .help = "Where to push."},
    {"round", FA_OPTION_COUNT, FIELD(plan.round), .fallback = "1", .min = 1, .help = "The round to push for."},
    {"first", FA_OPTION_COUNT, FIELD(plan.first), .fallback = "0", .max = UINT32_MAX,
     .help = "The number of the first row's client, so that several generators can share a round."},
    {"connections", FA_OPTION_COUNT, FIELD(plan.connections), .fallback = "8", .min = 1, .max = 1000,
     .help = "Connections that the clients share."},
    {"depth", FA_OPTION_COUNT, FIELD(plan.depth), .fallback = "8", .min = 1, .max = 64,
     .help = "Pushes under way on each connection."},
};
/* clang-format on */

static const fa_syntax syntax = {
    .command = "fedagg-bench-burst",
    .standalone = true,
    .usage = "FILE --server HOST:PORT [options]",
    .about =
        "Push each row of FILE's tensor 'values' as a client of its own, weighted by its tensor 'weights',\n"
        "and print the seconds up to the last receipt.",
    .operand = "FILE",
    .operand_field = FIELD(file),
    .groups = {{"Options", FA_REGISTRY("option", options)}},
    .required = {"server"},
};

static bool find_updates(burst_plan *plan, const fa_model *file, fa_error *err)
{
    const fa_tensor *rows = plan->rows = fa_model_find(file, "values");
    const fa_tensor *weights = plan->weights = fa_model_find(file, "weights");
    return (rows && weights && rows->rank > 0 && rows->shape[0] > 0 &&
            fa_tensor_elements(weights) == rows->shape[0]) ||
           fa_fail(err, FA_INVALID, "expected 'values' with a row for each client, and as many 'weights'");
}

static bool run(settings *chosen, fa_error *err)
{
    fa_model *file = fa_model_load(chosen->file, err);
    uint64_t start = fa_now();
    bool done = file && find_updates(&chosen->plan, file, err) && burst_run(&chosen->plan, err);
    if (done) {
        printf("%.6f\n", fa_seconds(fa_now() - start));
    }
    fa_model_free(file);
    return done;
}

int main(int argc, char **argv)
{
    if (fa_options_want_help(argc, argv)) {
        fa_options_print_help(&syntax, stdout);
        return 0;
    }
    settings chosen = {0};
    fa_error err;
    int status = 2;
    if (fa_options_parse(&syntax, argc, argv, &chosen, &err)) {
        status = run(&chosen, &err) ? 0 : 1;
    }
    if (status != 0) {
        fprintf(stderr, "fedagg-bench-burst: %s\n", err.message);
    }
    return status;
}

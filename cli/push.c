#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/remote.h"
#include "core/clock.h"
#include "server/config/units.h"

enum {
    MAX_METRICS = 256
};

typedef struct {
    size_t count;
    fa_figure figures[MAX_METRICS];
    fa_name names[MAX_METRICS];
} metric_list;

typedef struct {
    const char *file, *name;
    double weight;
    uint64_t round; /* 0 if it was not given */
    bool delta, sparse;
    metric_list metrics;
    fa_remote_settings remote;
} push_settings;

/* Which numbers make a weight or a metric is for the server to say. */
static bool read_real(const char *text, void *field, fa_error *err)
{
    char *end;
    *(double *)field = strtod(text, &end);
    return (end > text && !*end) || fa_fail(err, FA_INVALID, "expected a number, got '%.80s'", text);
}

static bool read_metric(const char *text, void *field, fa_error *err)
{
    metric_list *list = field;
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text || (size_t)(equals - text) >= sizeof(fa_name)) {
        return fa_fail(err, FA_INVALID, "expected a short name and a value, as in loss=0.31, got '%.80s'",
                       text);
    }
    if (list->count == MAX_METRICS) {
        return fa_fail(err, FA_INVALID, "expected at most %d metrics", MAX_METRICS);
    }
    char *name = list->names[list->count].text;
    snprintf(name, sizeof(fa_name), "%.*s", (int)(equals - text), text);
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->figures[i].name, name) == 0) {
            return fa_fail(err, FA_INVALID, "'%s' is given twice", name);
        }
    }
    fa_figure *figure = &list->figures[list->count++];
    figure->name = name;
    return read_real(equals + 1, &figure->value, err);
}

#define FIELD(member) offsetof(push_settings, member)

// clang-format off
static const fa_option options[] = {
    {"name", FA_OPTION_TEXT, FIELD(name), "NAME", .help = "This client's name, which counts once a round."},
    {"weight", FA_OPTION_CUSTOM, FIELD(weight), "W", .read = read_real,
     .help = "The update's weight, such as its number of examples. 0 abstains."},
    {"round", FA_OPTION_COUNT, FIELD(round), "R", .min = 1,
     .implied = "the round after the version that FILE was pulled as, or else the open round",
     .help = "The round that the update is for."},
    {"delta", FA_OPTION_SWITCH, FIELD(delta),
     .help = "FILE's float tensors are differences from the round's model."},
    {"sparse", FA_OPTION_SWITCH, FIELD(sparse),
     .help = "Send only the non-zero entries of float tensors. Implies --delta."},
    {"metric", FA_OPTION_CUSTOM, FIELD(metrics), "NAME=VALUE", .read = read_metric, .repeats = true,
     .help = "A figure for the run's history, which averages it by weight."},
};
// clang-format on

static const fa_syntax syntax = {
    .command = "push",
    .usage = "FILE --name NAME --weight W [options]",
    .about =
        "Send FILE as one client's update. It may be safetensors, .npz or a Hugging Face folder, and may "
        "leave out some of the model's tensors. Sending it again for the same round is safe: it counts "
        "once. If the server refuses it, the exit status is 3.",
    .examples = "  fedagg push trained.safetensors --name site-a --weight 6000 --metric loss=0.31\n"
                "  fedagg push change.npz --name site-b --weight 2000 --round 3 --sparse --json\n",
    .operand = "FILE",
    .operand_field = FIELD(file),
    .groups = {{"The update", FA_REGISTRY("option", options)}, FA_REMOTE_GROUP(push_settings)},
    .required = {"name", "weight"},
};

/* A file that was pulled and then trained says which round it belongs to. */
static bool address_from_metadata(fa_update *update, const fa_model *model, fa_error *err)
{
    const char *version = fa_model_get_metadata(model, FA_META_VERSION);
    update->run_id = fa_model_get_metadata(model, FA_META_RUN);
    update->has_base_version = version != NULL;
    if (version && !(fa_parse_count(version, &update->base_version, err) &&
                     fa_add(update->base_version, 1, &update->round))) {
        return fa_fail(err, FA_INVALID,
                       "the file's " FA_META_VERSION " is '%.80s', which is not a version; give --round",
                       version);
    }
    return true;
}

static bool print_receipt(const push_settings *settings, const fa_receipt *receipt, uint64_t took,
                          fa_error *err)
{
    if (settings->remote.json) {
        return fa_output_json(fa_receipt_json(receipt, err));
    }
    printf("%s as update %" PRIu64 " of round %" PRIu64 ": %s, weight %.15g, %s in %s\n",
           receipt->repeated ? "Already accepted" : "Accepted", receipt->position, receipt->round,
           fa_output_plain(receipt->client).text, receipt->weight, fa_name_bytes(receipt->payload_bytes).text,
           fa_name_duration(took).text);
    return true;
}

static int print_refusal(const push_settings *settings, const fa_update *update, const fa_refusal *refusal)
{
    fa_error err;
    fa_error_set(&err, refusal->code, "refused (%s): %s", refusal->reason, refusal->message);
    fa_command_fail(&err);
    bool misaddressed =
        refusal->code == FA_WRONG_RUN || refusal->code == FA_STALE_ROUND || refusal->code == FA_FUTURE_ROUND;
    if (misaddressed && (update->run_id || update->has_base_version)) {
        fputs(
            "The run and round come from the file's metadata. Pull the newest version and train on that, or "
            "give --round to send this file anyway.\n",
            stderr);
    }
    if (settings->remote.json && !fa_output_json(fa_refusal_json(refusal, &err))) {
        fa_command_fail(&err);
    }
    return FA_EXIT_REFUSED;
}

static int send_update(const push_settings *settings, const fa_update *update)
{
    fa_error err;
    fa_remote remote;
    if (!fa_remote_open(&remote, &settings->remote, settings->name, &err)) {
        return fa_command_fail(&err);
    }
    uint64_t started = fa_now();
    const fa_receipt *receipt = fa_client_push(remote.client, update, &err);
    const fa_refusal *refusal = fa_client_refusal(remote.client);
    fa_progress_clear(&remote.progress);
    int status = FA_EXIT_DONE;
    if (refusal) {
        status = print_refusal(settings, update, refusal);
    } else if (!receipt || !print_receipt(settings, receipt, fa_now() - started, &err)) {
        status = fa_command_fail(&err);
    }
    fa_remote_close(&remote);
    return status;
}

/* Copies the update's tensors to `tensors`, each float one as a sparse tensor that `owned` keeps. */
static bool sparsify(const fa_update *update, fa_tensor *tensors, fa_tensor **owned, fa_error *err)
{
    for (size_t i = 0; i < update->tensor_count; i++) {
        tensors[i] = update->tensors[i];
        if (fa_dtype_is_float(tensors[i].dtype)) {
            owned[i] = fa_sparse_from_dense(&tensors[i], err);
            if (!owned[i]) {
                return false;
            }
            tensors[i] = *owned[i];
        }
    }
    return true;
}

static int send_sparse(const push_settings *settings, const fa_update *dense)
{
    fa_error err;
    size_t count = dense->tensor_count;
    fa_tensor *tensors = calloc(count, sizeof *tensors);
    fa_tensor **owned = calloc(count, sizeof *owned);
    bool ok = tensors && owned ? sparsify(dense, tensors, owned, &err) : fa_fail_memory(&err);
    fa_update update = *dense;
    update.tensors = tensors;
    int status = ok ? send_update(settings, &update) : fa_command_fail(&err);
    for (size_t i = 0; owned && i < count; i++) {
        free(owned[i]);
    }
    free(owned);
    free(tensors);
    return status;
}

static int push_model(const push_settings *settings, const fa_model *model)
{
    fa_update update = {
        .tensors = fa_model_tensors(model),
        .tensor_count = fa_model_count(model),
        .weight = settings->weight,
        .delta = settings->delta || settings->sparse,
        .round = settings->round,
        .metrics = settings->metrics.figures,
        .metric_count = settings->metrics.count,
    };
    fa_error err;
    if (settings->round == 0 && !address_from_metadata(&update, model, &err)) {
        return fa_command_fail(&err);
    }
    return settings->sparse && update.tensor_count > 0 ? send_sparse(settings, &update)
                                                       : send_update(settings, &update);
}

int fa_command_push(int argc, char **argv)
{
    push_settings settings = {0};
    int status;
    if (!fa_command_parse(&syntax, argc, argv, &settings, &status)) {
        return status;
    }
    fa_error err;
    fa_model *model = fa_model_load(settings.file, &err);
    status = model ? push_model(&settings, model) : fa_command_fail(&err);
    fa_model_free(model);
    return status;
}

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "cli/lora_scale.h"
#include "cli/output.h"
#include "cli/remote.h"
#include "cli/scratch.h"
#include "cli/shrink.h"
#include "clients/c/secure/state.h"
#include "core/clock.h"
#include "server/base/options/units.h"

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
    metric_list metrics;
    bool wait;
    fa_shrink_settings shrink;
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
    {"name", FA_OPTION_TEXT, FIELD(name), "NAME", .implied = "the one in the credentials",
     .help = "This client's name. Each name counts once per round."},
    {"weight", FA_OPTION_CUSTOM, FIELD(weight), "W", .read = read_real,
     .help = "The update's weight, such as its number of examples. Use 0 to abstain from the round."},
    {"round", FA_OPTION_COUNT, FIELD(round), "R", .min = 1,
     .implied = "the round after the version that --base or FILE was pulled as, or else the open round",
     .help = "The round that the update is for."},
    {"metric", FA_OPTION_CUSTOM, FIELD(metrics), "NAME=VALUE", .read = read_metric, .repeats = true,
     .help = "A metric for the run's history, where it is averaged by weight."},
    {"wait", FA_OPTION_SWITCH, FIELD(wait),
     .help = "Return only when the update's round is published, and send the update again if the server loses it."},
};
// clang-format on

static bool check_options(void *context, fa_error *err)
{
    push_settings *settings = context;
    if (!settings->name && !settings->remote.credentials) {
        return fa_fail(err, FA_INVALID, "missing --credentials or --name");
    }
    if (settings->remote.limits.peers && !settings->shrink.base && settings->weight != 0) {
        return fa_fail(err, FA_INVALID, "--peers needs --base, with the model that FILE was trained from");
    }
    return fa_shrink_check(&settings->shrink, err) && fa_site_limits_check(&settings->remote.limits, err);
}

static const fa_syntax syntax = {
    .command = "push",
    .usage = "FILE (--credentials FILE | --name NAME) --weight W [options]",
    .about =
        "Send FILE as one client's update. It may be safetensors, .npz or a Hugging Face folder, and may "
        "leave out some of the model's tensors. Sending it again for the same round is safe: it counts "
        "once. If the server refuses it, the exit status is 3.",
    .examples = "  fedagg push trained.safetensors --credentials site-a.credentials --weight 6000\n"
                "  fedagg push trained.safetensors --name site-a --weight 6000 --metric loss=0.31\n"
                "  fedagg push change.npz --name site-b --weight 2000 --round 3 --sparse --json\n"
                "  fedagg push trained.safetensors --name site-c --weight 900 \\\n"
                "      --base pulled.safetensors --top-k 0.01 --residual site-c.residual\n"
                "  fedagg push trained.safetensors --base pulled.safetensors --weight 6000 \\\n"
                "      --credentials site-a.credentials --key-file site-a.key --peers peers.json\n",
    .operand = "FILE",
    .operand_field = FIELD(file),
    .groups = {{"The update", FA_REGISTRY("option", options)},
               {"Sending less", FA_REGISTRY("option", fa_shrink_options), FIELD(shrink)},
               {"Secure aggregation", FA_REGISTRY("option", fa_site_limit_options), FIELD(remote.limits)},
               FA_REMOTE_GROUP(push_settings)},
    .required = {"weight"},
    .finish = check_options,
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

static bool disagree(const fa_model *file, const fa_model *base, const char *key)
{
    const char *ours = fa_model_get_metadata(file, key);
    const char *theirs = fa_model_get_metadata(base, key);
    return ours && theirs && strcmp(ours, theirs) != 0;
}

/* The base speaks first, since training often drops the metadata. */
static bool address(fa_update *update, const fa_model *file, const fa_model *base, fa_error *err)
{
    if (base && (disagree(file, base, FA_META_RUN) || disagree(file, base, FA_META_VERSION))) {
        return fa_fail(err, FA_INVALID,
                       "by their metadata, the file was not trained from --base; name the model that it was "
                       "trained from, or give --round to send the difference anyway");
    }
    return address_from_metadata(update, base && fa_model_get_metadata(base, FA_META_VERSION) ? base : file,
                                 err);
}

static bool print_receipt(const push_settings *settings, const fa_receipt *receipt, uint64_t took,
                          fa_error *err)
{
    if (settings->remote.json) {
        return fa_output_json(fa_receipt_json(receipt, err));
    }
    printf("%s as update %" PRIu64 " of round %" PRIu64, receipt->repeated ? "Already accepted" : "Accepted",
           receipt->position, receipt->round + receipt->staleness);
    if (receipt->staleness > 0) {
        printf(", with staleness %" PRIu64, receipt->staleness);
    }
    printf(": %s, weight %.15g, %s in %s\n", fa_output_plain(receipt->client).text, receipt->weight,
           fa_name_bytes(receipt->payload_bytes).text, fa_name_duration(took).text);
    return true;
}

static int print_refusal(const push_settings *settings, const fa_update *update, const fa_refusal *refusal)
{
    fa_error err;
    fa_error_set(&err, refusal->code, "refused (%s): %s", refusal->reason, refusal->message);
    fa_command_fail(&err);
    bool misaddressed =
        refusal->code == FA_WRONG_RUN || refusal->code == FA_STALE_ROUND || refusal->code == FA_FUTURE_ROUND;
    if (misaddressed && update->has_base_version && strcmp(refusal->reason, FA_LEFT_OUT) != 0) {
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

/* An abstention adds nothing to the model, so all that was owed still is. */
static bool settle_residual(fa_shrunk *shrunk, const fa_receipt *receipt, fa_error *err)
{
    return !*shrunk->residual.path.text || receipt->weight == 0 || fa_residual_save(&shrunk->residual, err) ||
           fa_fail_within(
               err, "the update counted, but run this again with --round %" PRIu64 " to save its residual",
               receipt->round);
}

static int print_dropped(const push_settings *settings, uint64_t round)
{
    fa_error err;
    fa_error_set(&err, FA_STALE_ROUND,
                 "the update for round %" PRIu64
                 " was accepted, but is in no version: the round was rolled back "
                 "or stopped, or it closed while the update was lost or delayed",
                 round);
    fa_command_fail(&err);
    if (settings->remote.json) {
        fa_output_value(json_pack("{s:s, s:s}", "reason", "dropped", "message", err.message), JSON_COMPACT,
                        &err);
    }
    return FA_EXIT_REFUSED;
}

/* Sends the update, and under --wait sends it again each time that the server loses it. `fate` stays pending
 * without --wait. `took` is the time of the last upload. */
static const fa_receipt *deliver(const push_settings *settings, fa_remote *remote, fa_update update,
                                 fa_shrunk *shrunk, fa_fate *fate, uint64_t *took, fa_error *err)
{
    fa_name run;
    for (;;) {
        uint64_t started = fa_now();
        const fa_receipt *receipt = fa_client_push_from(remote->client, &update, shrunk->base, err);
        *took = fa_now() - started;
        fa_progress_clear(&remote->progress);
        if (!receipt || !settle_residual(shrunk, receipt, err)) {
            return NULL;
        }
        if (settings->wait &&
            !fa_client_fate(remote->client, receipt->run_id, receipt->round, true, fate, err)) {
            fa_error_prefix(err, "the update was accepted, but waiting for round %" PRIu64 " failed",
                            receipt->round);
            return NULL;
        }
        if (fate->kind != FA_FATE_LOST) {
            return receipt;
        }
        fputs("fedagg: the server has lost the update; sending it again\n", stderr);
        snprintf(run.text, sizeof run.text, "%s", receipt->run_id);
        update.run_id = run.text;
        update.round = receipt->round;
    }
}

static int send_update(const push_settings *settings, fa_remote *remote, const fa_update *update,
                       fa_shrunk *shrunk)
{
    fa_error err;
    fa_fate fate = {FA_FATE_PENDING};
    uint64_t took;
    const fa_receipt *receipt = deliver(settings, remote, *update, shrunk, &fate, &took, &err);
    const fa_refusal *refusal = fa_client_refusal(remote->client);
    if (refusal) {
        return print_refusal(settings, update, refusal);
    }
    if (receipt && fate.kind == FA_FATE_DROPPED) {
        return print_dropped(settings, receipt->round);
    }
    if (!receipt || !print_receipt(settings, receipt, took, &err)) {
        return fa_command_fail(&err);
    }
    if (fate.kind == FA_FATE_PUBLISHED && !settings->remote.json) {
        printf("Published in version %" PRIu64 "\n", fate.version);
    }
    return FA_EXIT_DONE;
}

/* A residual depends on the round, which is therefore fixed here. Once the run is over, the last round is the
 * only one in which a receipt could be had again. */
static bool open_residual(const push_settings *settings, fa_client *client, const fa_status *status,
                          fa_update *update, fa_residual *residual, fa_error *err)
{
    if (update->round == 0) {
        update->round = status->open_round > 0 ? status->open_round : status->rounds;
    }
    update->run_id = update->run_id ? update->run_id : status->run_id;
    fa_residual_owner owner = {update->run_id, fa_client_name(client), update->round};
    return fa_residual_open(residual, settings->shrink.residual, &owner, err) &&
           fa_residual_confirm(residual, client, status, err);
}

static bool shrink(const push_settings *settings, fa_client *client, const fa_model *file, fa_update *update,
                   fa_shrunk *shrunk, fa_error *err)
{
    const fa_status *status = fa_client_status(client, err);
    if (!status || (settings->shrink.residual &&
                    !open_residual(settings, client, status, update, &shrunk->residual, err))) {
        return false;
    }
    /* With no model, asking for its outline would wait. The push goes ahead, for the server to refuse. */
    bool has_model = strcmp(status->state, "empty") != 0;
    const fa_outline *outline = has_model ? fa_client_outline(client, FA_NEWEST, err) : NULL;
    if ((has_model && !outline) || !fa_shrunk_fill(shrunk, file, outline, err)) {
        return false;
    }
    update->tensors = shrunk->tensors;
    update->tensor_count = shrunk->count;
    return true;
}

/* A masked update has a word for every value, and the library works out its delta as it sends it. */
static bool choose_tensors(const push_settings *settings, fa_client *client, const fa_model *file,
                           fa_update *update, fa_shrunk *shrunk, fa_error *err)
{
    if (!fa_secure_masks(client->secure)) {
        return !fa_shrink_is_wanted(&settings->shrink) || shrink(settings, client, file, update, shrunk, err);
    }
    if (fa_shrink_compresses(&settings->shrink)) {
        fputs("fedagg: compression does not apply under secure aggregation; sending every value\n", stderr);
    }
    if (settings->metrics.count > 0 && !client->secure->sends_metrics) {
        fputs("fedagg: metrics are not masked, so they stay here; --share-metrics sends them\n", stderr);
    }
    update->delta &= !shrunk->base;
    return true;
}

static int push_model(const push_settings *settings, const fa_model *file, const fa_model *base)
{
    fa_update update = {
        .tensors = fa_model_tensors(file),
        .tensor_count = fa_model_count(file),
        .weight = settings->weight,
        .delta = fa_shrink_sends_deltas(&settings->shrink),
        .round = settings->round,
        .metrics = settings->metrics.figures,
        .metric_count = settings->metrics.count,
        .hash_first = true,
    };
    fa_error err;
    fa_remote remote = {0};
    fa_shrunk shrunk = {&settings->shrink, base};
    bool ready = (settings->round != 0 || address(&update, file, base, &err)) &&
                 fa_remote_open(&remote, &settings->remote, settings->name, &err) &&
                 (settings->weight == 0 || fa_lora_check_scale(remote.client, settings->file, &err)) &&
                 choose_tensors(settings, remote.client, file, &update, &shrunk, &err);
    int status = ready ? send_update(settings, &remote, &update, &shrunk) : fa_command_fail(&err);
    fa_shrunk_clear(&shrunk);
    fa_remote_close(&remote);
    return status;
}

int fa_command_push(int argc, char **argv)
{
    push_settings settings = {0};
    int status;
    if (!fa_command_parse(&syntax, argc, argv, &settings, &status)) {
        return status;
    }
    fa_error err;
    fa_scratch_enable();
    fa_model *file = fa_model_load(settings.file, &err);
    fa_model *base = file && settings.shrink.base ? fa_model_load(settings.shrink.base, &err) : NULL;
    status =
        file && (base || !settings.shrink.base) ? push_model(&settings, file, base) : fa_command_fail(&err);
    fa_model_free(base);
    fa_model_free(file);
    return status;
}

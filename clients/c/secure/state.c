#include "clients/c/secure/state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/secure/version.h"
#include "core/fs.h"

#define DEFAULT_MAX_RANGE 8.0
#define DEFAULT_MAX_WEIGHT_SHARE 0.9

static const fa_signing_key *find_peer(const void *peers, const char *name)
{
    return fa_peers_find(peers, name);
}

static bool check_options(const fa_client_options *options, fa_error *err)
{
    if (options->min_group != 0 &&
        (options->min_group < FA_GROUP_MIN || options->min_group > FA_THRESHOLD_MAX)) {
        return fa_fail(err, FA_INVALID, "min_group must be from %d to %d, the threshold of the largest group",
                       FA_GROUP_MIN, FA_THRESHOLD_MAX);
    }
    if (!(options->max_range >= 0)) {
        return fa_fail(err, FA_INVALID, "max_range must be above 0");
    }
    if (!(options->max_weight_share >= 0 && options->max_weight_share <= 1)) {
        return fa_fail(err, FA_INVALID, "max_weight_share must be above 0, and at most 1");
    }
    return options->peers ||
           (options->max_range == 0 && options->max_weight_share == 0 && !options->record_dir) ||
           fa_fail(err, FA_INVALID,
                   "max_range, max_weight_share and record_dir apply only to a site with peers");
}

static bool check_own_key(const fa_secure_state *state, const fa_client_route *route, const char *path,
                          fa_error *err)
{
    if (!route->signer) {
        return fa_fail(err, FA_INVALID,
                       "a site with peers signs with its own P-256 key, such as `fedagg keygen` makes; give "
                       "key_file (--key-file)");
    }
    const fa_signing_key *listed = fa_peers_find(&state->peers, route->name);
    if (!listed) {
        return fa_fail(err, FA_INVALID, "%s does not list this site, '%s'", path, route->name);
    }
    return memcmp(listed->bytes, fa_signer_public(route->signer)->bytes, sizeof listed->bytes) == 0 ||
           fa_fail(err, FA_UNSAFE, "%s lists '%s' with a key that is not this site's own", path, route->name);
}

static bool place_record(fa_site_record *record, const fa_client_options *options, fa_error *err)
{
    /* A site with a key has it in one of these two files. */
    fa_path beside_key =
        fa_path_of("%s.record", options->key_file ? options->key_file : options->credentials);
    record->folder = strdup(options->record_dir ? options->record_dir : beside_key.text);
    return (record->folder || fa_fail_memory(err)) && fa_site_record_prepare(record, err);
}

static bool pin(fa_secure_state *state, const fa_client_options *options, const fa_client_route *route,
                fa_error *err)
{
    state->limits.find_peer = find_peer;
    state->limits.peers = &state->peers;
    state->limits.max_range = options->max_range > 0 ? options->max_range : DEFAULT_MAX_RANGE;
    state->limits.max_weight_share =
        options->max_weight_share > 0 ? options->max_weight_share : DEFAULT_MAX_WEIGHT_SHARE;
    return fa_peers_read(&state->peers, options->peers, err) &&
           check_own_key(state, route, options->peers, err) && place_record(&state->record, options, err);
}

fa_secure_state *fa_secure_state_create(const fa_client_options *options, const fa_client_route *route,
                                        fa_error *err)
{
    fa_secure_state *state = calloc(1, sizeof *state);
    if (!state) {
        fa_fail_memory(err);
        return NULL;
    }
    state->is_pinned = options->peers != NULL;
    state->is_required = state->is_pinned || options->secure_aggregation;
    state->sends_metrics = !state->is_pinned || options->share_metrics;
    state->limits.min_group = options->min_group > 0 ? options->min_group : FA_GROUP_MIN;
    if (!check_options(options, err) || (state->is_pinned && !pin(state, options, route, err))) {
        fa_secure_state_free(state);
        return NULL;
    }
    return state;
}

void fa_secure_state_free(fa_secure_state *state)
{
    if (state) {
        fa_peers_clear(&state->peers);
        free(state->record.folder);
        free(state);
    }
}

/* A run's mode is fixed, so one that has been secure stays so, whatever the server says later. */
static void note_run(fa_secure_state *state, const char *run_id, bool is_secure)
{
    fa_error ignored;
    if (strcmp(state->run.text, run_id) == 0) {
        state->run_is_secure |= is_secure;
    } else if (fa_run_id_set(&state->run, run_id, &ignored)) {
        state->run_is_secure = is_secure;
    }
}

void fa_secure_note_status(fa_secure_state *state, const Fedagg__V1__Status *status)
{
    if (strcmp(status->state, "empty") != 0) {
        note_run(state, status->run_id, status->secure != NULL);
    }
}

bool fa_secure_note_task(fa_secure_state *state, const Fedagg__V1__Task *task, fa_error *err)
{
    note_run(state, task->run_id, task->secure != NULL);
    /* Otherwise one model could have two tasks, and the context could have the config of the wrong one. */
    if (task->secure && task->base_version + 1 != task->round) {
        return fa_fail(err, FA_MALFORMED, "the task for round %" PRIu64 " trains on version %" PRIu64,
                       task->round, task->base_version);
    }
    return task->secure || !fa_secure_masks(state) ||
           fa_fail(err, FA_UNSAFE,
                   "the server asks for an unmasked update, and this site requires secure aggregation; the "
                   "run needs --secure-aggregation");
}

bool fa_secure_note_pull(fa_secure_state *state, const fa_fetched *fetched, fa_error *err)
{
    if (!state->is_pinned) {
        return true;
    }
    fa_sha256 hash;
    if (!fa_version_hash(fetched, fetched->model, &hash, err)) {
        return false;
    }
    /* The caller could train on either, and the context can cover only one. */
    if (strcmp(state->pulled_run.text, fetched->run.text) == 0 && state->pulled_version == fetched->version &&
        !fa_sha256_equal(&hash, &state->pulled_hash)) {
        return fa_fail(err, FA_UNSAFE, "the server has sent different models as version %" PRIu64,
                       fetched->version);
    }
    state->pulled_hash = hash;
    state->pulled_run = fetched->run;
    state->pulled_version = fetched->version;
    return true;
}

bool fa_client_must_mask(fa_client *client, const char *run_id, bool *must, fa_error *err)
{
    const fa_secure_state *state = client->secure;
    bool ok = true;
    if (!state->is_required && strcmp(state->run.text, run_id) != 0) {
        fa_kept_status status = {0};
        ok = fa_client_fetch_status(client, &status, err);
        fa_kept_clear(&status.kept);
    }
    *must = state->is_required || (state->run_is_secure && strcmp(state->run.text, run_id) == 0);
    return ok;
}

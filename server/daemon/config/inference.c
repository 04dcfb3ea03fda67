#include "server/daemon/config/inference.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/store/controls.h"
#include "server/store/link.h"
#include "server/store/records.h"
#include "server/store/version.h"

static bool put(json_t *options, const char *name, uint64_t value, const char *unit, fa_error *err)
{
    return json_object_set_new(options, name, json_sprintf("%" PRIu64 "%s", value, unit)) == 0 ||
           fa_fail_memory(err);
}

/* ---- --keep-versions */

typedef struct {
    uint64_t best;         /* or UINT64_MAX */
    uint64_t window;       /* the oldest version that the default would keep */
    uint64_t older, bests; /* the versions before it that are on disk, and how many of them are the best */
} version_count;

static bool count_version(void *context, const char *name, fa_error *err)
{
    (void)err;
    version_count *self = context;
    uint64_t number;
    if (fa_version_parse_name(name, &number) && number < self->window) {
        self->older++;
        self->bests += number == self->best;
    }
    return true;
}

/* The default is safe only if versions have been pruned down to it. In every other case all are kept. */
static bool infer_retention(const fa_state *state, const fa_config *config, uint64_t newest, json_t *options,
                            fa_error *err)
{
    const char *mode = json_string_value(json_object_get(state->fixed, "mode"));
    uint64_t keep = fa_max(config->run.keep_versions,
                           mode && strcmp(mode, "async") == 0 ? config->run.aggregate.max_staleness + 1 : 1);
    uint64_t best;
    version_count count = {fa_link_read(state, FA_BEST, &best) ? best : UINT64_MAX,
                           .window = newest + 1 - fa_min(keep, newest + 1)};
    if (!fa_fs_list(state->models.text, count_version, &count, err)) {
        return false;
    }
    bool was_pruned = count.window > state->first_version + count.bests && count.older == count.bests;
    return was_pruned || put(options, "keep-versions", 0, "", err);
}

/* ---- What admins overrode */

static uint64_t configured_count(const fa_controls *controls, const char *option, uint64_t otherwise)
{
    for (size_t i = 0; i < controls->n_counts; i++) {
        if (strcmp(controls->counts[i]->option, option) == 0) {
            return controls->counts[i]->configured;
        }
    }
    return otherwise;
}

/* A quorum of the whole round was implied, and must go on following --clients-per-round. */
static bool infer_quorum(const fa_controls *controls, const fa_config *config, json_t *options, fa_error *err)
{
    uint64_t size = configured_count(controls, "clients-per-round", config->run.aggregate.clients_per_round);
    uint64_t quorum = configured_count(controls, "min-clients", size);
    return quorum >= size || put(options, "min-clients", quorum, "", err);
}

/* An override stands only while its option is configured as it was, and it records how that was. */
static bool infer_overridden(const fa_controls *controls, const fa_config *config, json_t *options,
                             fa_error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < controls->n_counts; i++) {
        const Fedagg__Store__CountOverride *row = controls->counts[i];
        if (strcmp(row->option, "round-timeout") == 0) {
            ok = put(options, row->option, row->configured / FA_MILLISECOND, "ms", err);
        } else if (strcmp(row->option, "rounds") == 0 || strcmp(row->option, "clients-per-round") == 0) {
            ok = put(options, row->option, row->configured, "", err);
        }
    }
    json_t *settings = json_array();
    ok = ok && infer_quorum(controls, config, options, err) &&
         (json_object_set(options, "set", settings) == 0 || fa_fail_memory(err));
    for (size_t i = 0; ok && i < controls->n_settings; i++) {
        const char *configured = controls->settings[i]->configured;
        ok = !*configured || json_array_append_new(settings, json_string(configured)) == 0 ||
             fa_fail_memory(err);
    }
    json_decref(settings);
    return ok;
}

/* ---- An early stop */

static bool note_stop(void *last_round, void **message, fa_error *err)
{
    (void)err;
    const Fedagg__Store__Event *event = *message;
    if (event->event_case == FEDAGG__STORE__EVENT__EVENT_CONCLUSION && event->conclusion->last_round > 0) {
        *(uint64_t *)last_round = event->conclusion->last_round;
    }
    return true;
}

/* Without --stop-after-stalled the stop would lapse, so the run's length takes its place. */
static bool infer_early_stop(const fa_state *state, const fa_controls *controls, uint64_t newest,
                             json_t *options, fa_error *err)
{
    if (configured_count(controls, "stop-after-stalled", 0) > 0) {
        return true; /* an admin has extended the run */
    }
    uint64_t last_round = 0;
    fa_path path = fa_evaluations_path(state);
    fa_records_reading reading = {.salt = state->salt,
                                  .type = &fedagg__store__event__descriptor,
                                  .visit_message = note_stop,
                                  .context = &last_round};
    if (!fa_records_read(&path, &reading, err)) {
        return err->code == FA_NOT_FOUND;
    }
    return last_round == 0 || fa_controls_has_trained_since(controls, last_round, newest) ||
           put(options, "rounds", last_round, "", err);
}

bool fa_infer_options(const fa_state *state, const fa_config *config, json_t *options, fa_error *err)
{
    bool found;
    uint64_t newest;
    if (!fa_version_find_newest(state, &found, &newest, err)) {
        return false;
    }
    if (!found) {
        return true;
    }
    fa_controls *controls = fa_controls_load(state, err);
    bool ok = controls && infer_retention(state, config, newest, options, err) &&
              infer_overridden(controls, config, options, err) &&
              (fa_config_has(config, "stop-after-stalled") ||
               infer_early_stop(state, controls, newest, options, err));
    fa_controls_free(controls);
    return ok;
}

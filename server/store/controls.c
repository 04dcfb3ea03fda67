#include "server/store/controls.h"

#include <string.h>

#include "rpc/message.h"
#include "server/store/records.h"

enum {
    CONTROLS_FORMAT = 1
};

static fa_path path_of(const fa_state *state)
{
    return fa_path_of("%s/run.controls", state->root.text);
}

void fa_controls_free(fa_controls *controls)
{
    fedagg__store__controls__free_unpacked(controls, NULL);
}

fa_controls *fa_controls_load(const fa_state *state, fa_error *err)
{
    fa_path path = path_of(state);
    fa_controls *controls = fa_record_load(&path, state->salt, &fedagg__store__controls__descriptor, err);
    if (!controls) {
        const fa_controls none = FEDAGG__STORE__CONTROLS__INIT;
        return err->code == FA_NOT_FOUND ? fa_message_copy(&none.base, err) : NULL;
    }
    if (!fa_check_format(controls->format, CONTROLS_FORMAT, err)) {
        fa_fail_within(err, "%s", path.text);
        fa_controls_free(controls);
        return NULL;
    }
    return controls;
}

bool fa_controls_save(const fa_state *state, const fa_controls *controls, fa_error *err)
{
    fa_path path = path_of(state);
    fa_controls stored = *controls;
    stored.format = CONTROLS_FORMAT;
    return fa_record_save(&path, state->salt, &stored.base, err);
}

bool fa_controls_find_blocked(const fa_controls *controls, const char *name, size_t *place)
{
    *place = 0;
    for (size_t end = controls->n_blocked; *place < end;) {
        size_t middle = *place + (end - *place) / 2;
        if (strcmp(controls->blocked[middle], name) < 0) {
            *place = middle + 1;
        } else {
            end = middle;
        }
    }
    return *place < controls->n_blocked && strcmp(controls->blocked[*place], name) == 0;
}

uint64_t fa_controls_steps(const fa_controls *controls, uint64_t version)
{
    for (size_t i = controls->n_rollbacks; i-- > 0;) {
        const Fedagg__Store__RolledBack *rollback = controls->rollbacks[i];
        if (rollback->version <= version) {
            return rollback->steps + (version - rollback->version);
        }
    }
    return version;
}

uint64_t fa_controls_last_rollback(const fa_controls *controls)
{
    return controls->n_rollbacks > 0 ? controls->rollbacks[controls->n_rollbacks - 1]->version : 0;
}

bool fa_controls_has_trained_since(const fa_controls *controls, uint64_t version, uint64_t newest)
{
    uint64_t rollbacks = 0;
    for (size_t i = 0; i < controls->n_rollbacks; i++) {
        rollbacks += controls->rollbacks[i]->version > version && controls->rollbacks[i]->version <= newest;
    }
    return newest > version + rollbacks;
}

#include "server/store/controls.h"

#include <inttypes.h>
#include <string.h>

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

static bool load_record(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    fa_controls **controls = context;
    *controls = fa_record_unpack(&fedagg__store__controls__descriptor, data, size, err);
    return *controls && ((*controls)->format <= CONTROLS_FORMAT ||
                         fa_fail(err, FA_UNSUPPORTED, "it is in format %" PRIu32 ", from a newer fedagg",
                                 (*controls)->format));
}

fa_controls *fa_controls_load(const fa_state *state, fa_error *err)
{
    fa_path path = path_of(state);
    fa_controls *controls = NULL;
    fa_records_reading reading = {.salt = state->salt, .most = 1, .visit = load_record, .context = &controls};
    if (fa_records_read(&path, &reading, err) &&
        (controls || fa_fail(err, FA_CORRUPT, "%s is corrupt: its record is damaged", path.text))) {
        return controls;
    }
    fa_controls_free(controls);
    const fa_controls none = FEDAGG__STORE__CONTROLS__INIT;
    return err->code == FA_NOT_FOUND ? fa_record_copy(&none.base, err) : NULL;
}

bool fa_controls_save(const fa_state *state, const fa_controls *controls, fa_error *err)
{
    fa_draft draft;
    if (!fa_draft_begin(&draft, path_of(state).text, err)) {
        return false;
    }
    fa_controls stored = *controls;
    stored.format = CONTROLS_FORMAT;
    fa_records records;
    bool ok = fa_records_open(&records, &draft.draft_path, state->salt, 0, err) &&
              fa_records_append_message(&records, &stored.base, err) && fa_records_flush(&records, err);
    fa_records_close(&records);
    return fa_draft_end(&draft, ok, err);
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

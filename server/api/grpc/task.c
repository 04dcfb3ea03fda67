#include "server/api/grpc/task.h"

#include <stdlib.h>

Fedagg__V1__Heartbeat fa_heartbeat_of(const fa_run_slot *slot)
{
    fa_run_summary progress = fa_slot_summarize(slot);
    Fedagg__V1__Heartbeat heartbeat = FEDAGG__V1__HEARTBEAT__INIT;
    heartbeat.open_round = progress.open_round;
    heartbeat.accepted = progress.accepted;
    heartbeat.clients_per_round = progress.clients_per_round;
    return heartbeat;
}

Fedagg__V1__Task fa_task_of(const fa_run_slot *slot, uint64_t round)
{
    Fedagg__V1__Task task = FEDAGG__V1__TASK__INIT;
    task.run_id = (char *)slot->state.run_id.text;
    task.round = round;
    task.base_version = round - 1;
    task.rounds = fa_slot_summarize(slot).rounds;
    return task;
}

void fa_send_finished(fa_call *call, unsigned field, const char *run_id, uint64_t version)
{
    Fedagg__V1__Finished finished = FEDAGG__V1__FINISHED__INIT;
    finished.run_id = (char *)run_id;
    finished.version = version;
    fa_call_send_part(call, field, &finished.base);
}

/* One entry of a task's config, with all that it points to. */
typedef struct {
    fa_key_value parsed;
    Fedagg__V1__Setting value;
    Fedagg__V1__Task__ConfigEntry entry;
} setting_row;

static Fedagg__V1__Task__ConfigEntry *fill_setting(setting_row *row)
{
    const fa_key_value *setting = &row->parsed;
    Fedagg__V1__Setting *value = &row->value;
    fedagg__v1__setting__init(value);
    if (setting->kind == FA_VALUE_TEXT) {
        value->value_case = FEDAGG__V1__SETTING__VALUE_TEXT;
        value->text = row->parsed.text;
    } else if (setting->kind == FA_VALUE_INTEGER) {
        value->value_case = FEDAGG__V1__SETTING__VALUE_INTEGER;
        value->integer = setting->integer;
    } else if (setting->kind == FA_VALUE_NUMBER) {
        value->value_case = FEDAGG__V1__SETTING__VALUE_NUMBER;
        value->number = setting->number;
    } else {
        value->value_case = FEDAGG__V1__SETTING__VALUE_FLAG;
        value->flag = setting->integer != 0;
    }
    fedagg__v1__task__config_entry__init(&row->entry);
    row->entry.key = row->parsed.key;
    row->entry.value = value;
    return &row->entry;
}

typedef struct {
    fa_call *call;
    unsigned field;
    const ProtobufCMessage *part;
    Fedagg__V1__Task *task;
    const char *client;
    bool sent;
} sending;

/* Skips the keys that `above` has. Either config may be NULL. */
static void add_values(Fedagg__V1__Task *task, const Fedagg__V1__Config *config,
                       const Fedagg__V1__Config *above)
{
    for (size_t i = 0; config && i < config->n_values; i++) {
        if (!fa_config_has_key(above, config->values[i]->key)) {
            /* The two maps' entries have the same layout. */
            task->config[task->n_config++] = (void *)config->values[i];
        }
    }
}

static void send_with_config(void *context, const fa_release *release, const fa_text_list *settings)
{
    sending *self = context;
    setting_row *rows = calloc(settings->count + 1, sizeof *rows);
    if (!rows) {
        return;
    }
    const Fedagg__V1__Config *shared =
        release && (self->client || release->replaces_set) ? release->terms->config : NULL;
    const Fedagg__V1__Config *own =
        release && self->client ? fa_release_config_of(release, self->client) : NULL;
    Fedagg__V1__Task__ConfigEntry *entries[3 * FA_MAX_REPEATS];
    Fedagg__V1__Task *task = self->task;
    task->config = entries;
    for (size_t i = 0; i < settings->count; i++) {
        fa_key_value *parsed = &rows[i].parsed;
        fa_error never; /* each was checked when it was set */
        if (fa_setting_parse(settings->items[i], parsed, &never) && !fa_config_has_key(shared, parsed->key) &&
            !fa_config_has_key(own, parsed->key)) {
            entries[task->n_config++] = fill_setting(&rows[i]);
        }
    }
    add_values(task, shared, own);
    add_values(task, own, NULL);
    fa_call_send_part(self->call, self->field, self->part);
    task->config = NULL;
    task->n_config = 0;
    self->sent = true;
    free(rows);
}

bool fa_send_configured(const fa_run_slot *slot, fa_call *call, unsigned field, const ProtobufCMessage *part,
                        Fedagg__V1__Task *task, const char *client, fa_error *err)
{
    sending self = {call, field, part, task, client};
    fa_run *run = slot->run;
    if (run) {
        fa_run_terms(run, task->round, send_with_config, &self);
    } else {
        send_with_config(&self, NULL, &slot->config->settings);
    }
    return self.sent || fa_fail_memory(err);
}

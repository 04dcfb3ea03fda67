/* Gives a task its config, from --set and from the round's release. */
#include <stdlib.h>

#include "server/run/internal.h"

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

typedef struct {
    setting_row *rows;
    Fedagg__V1__Task__ConfigEntry *entries[3 * FA_MAX_REPEATS];
} config_room;

/* The caller frees the room's `rows`. */
static bool configure(Fedagg__V1__Task *task, const fa_text_list *settings, const fa_release *release,
                      const char *client, config_room *room, fa_error *err)
{
    room->rows = calloc(settings->count + 1, sizeof *room->rows);
    if (!room->rows) {
        return fa_fail_memory(err);
    }
    const Fedagg__V1__Config *shared =
        release && (client || release->replaces_set) ? release->terms->config : NULL;
    const Fedagg__V1__Config *own = release && client ? fa_release_config_of(release, client) : NULL;
    task->config = room->entries;
    for (size_t i = 0; i < settings->count; i++) {
        fa_key_value *parsed = &room->rows[i].parsed;
        fa_error never; /* each was checked when it was set */
        if (fa_setting_parse(settings->items[i], parsed, &never) && !fa_config_has_key(shared, parsed->key) &&
            !fa_config_has_key(own, parsed->key)) {
            task->config[task->n_config++] = fill_setting(&room->rows[i]);
        }
    }
    add_values(task, shared, own);
    add_values(task, own, NULL);
    return true;
}

static bool use_and_restore(bool ok, Fedagg__V1__Task *task, config_room *room, fa_task_user *use,
                            void *context)
{
    if (ok) {
        use(context);
    }
    task->config = NULL;
    task->n_config = 0;
    task->secure = NULL;
    free(room->rows);
    return ok;
}

bool fa_run_give_task(fa_run *run, Fedagg__V1__Task *task, const char *client, fa_task_user *use,
                      void *context, fa_error *err)
{
    const fa_release *release = &run->admission.release;
    release = release->terms && release->terms->round == task->round ? release : NULL;
    release = run->schedule.task.terms ? &run->schedule.task : release;
    config_room room;
    bool ok = configure(task, &run->options.settings, release, client, &room, err) &&
              (!run->collection->complete_task || run->collection->complete_task(run, task, client, err));
    return use_and_restore(ok, task, &room, use, context);
}

bool fa_slot_give_task(const fa_run_slot *slot, Fedagg__V1__Task *task, const char *client, fa_task_user *use,
                       void *context, fa_error *err)
{
    fa_run *run = slot->run;
    if (!run) {
        config_room room;
        bool ok = configure(task, &slot->config->settings, NULL, client, &room, err);
        return use_and_restore(ok, task, &room, use, context);
    }
    pthread_mutex_lock(&run->lock);
    bool ok = fa_run_give_task(run, task, client, use, context, err);
    pthread_mutex_unlock(&run->lock);
    return ok;
}

#include "server/run/options/remembered.h"

#include <string.h>

bool fa_is_remembered(const fa_option *option)
{
    return option->scope != FA_SCOPE_LOCAL && strcmp(option->name, "model") != 0;
}

bool fa_is_key_reset(const fa_text_list *reset, const char *text)
{
    fa_key_value setting;
    fa_error ignored;
    if (!fa_setting_parse(text, &setting, &ignored)) {
        return false;
    }
    char name[sizeof FA_SETTING_PREFIX + FA_MAX_SETTING_KEY];
    snprintf(name, sizeof name, FA_SETTING_PREFIX "%s", setting.key);
    return fa_text_list_has(reset, name);
}

bool fa_is_setting_reset(const fa_text_list *reset, const char *setting)
{
    return fa_text_list_has(reset, "set") || fa_is_key_reset(reset, setting);
}

static bool keep_settings(json_t *kept, const json_t *earlier, const fa_text_list *reset)
{
    json_t *settings = json_array();
    bool ok = settings != NULL;
    for (size_t i = 0; ok && i < json_array_size(earlier); i++) {
        const char *text = json_string_value(json_array_get(earlier, i));
        ok = fa_is_setting_reset(reset, text ? text : "") ||
             json_array_append(settings, json_array_get(earlier, i)) == 0;
    }
    json_object_del(kept, "set");
    ok = ok && (json_array_size(settings) == 0 || json_object_set(kept, "set", settings) == 0);
    json_decref(settings);
    return ok;
}

json_t *fa_remembered_merge(json_t *earlier, json_t *given, const fa_text_list *reset, fa_error *err)
{
    json_t *kept = json_object();
    bool ok = kept && (!earlier || json_object_update(kept, earlier) == 0);
    for (size_t i = 0; ok && i < reset->count; i++) {
        json_object_del(kept, reset->items[i]);
    }
    if (!ok || !keep_settings(kept, json_object_get(earlier, "set"), reset) ||
        (given && json_object_update(kept, given) != 0)) {
        fa_fail_memory(err);
        json_decref(kept);
        return NULL;
    }
    return kept;
}

bool fa_remembered_apply(json_t *kept, fa_run_options *options, fa_error *err)
{
    for (fa_option_cursor at = {0}; fa_options_next(options->daemon.syntax, &at);) {
        if (fa_is_remembered(at.option) &&
            !fa_option_set_json(at.option, json_object_get(kept, at.option->name), options, err)) {
            return fa_fail_within(err, "the remembered --%s", at.option->name);
        }
    }
    return true;
}

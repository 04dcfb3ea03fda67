#include "server/base/options/json.h"

json_t *fa_text_list_to_json(const fa_text_list *list)
{
    json_t *array = json_array();
    for (size_t i = 0; array && i < list->count; i++) {
        if (json_array_append_new(array, json_string(list->items[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

bool fa_option_set_json(const fa_option *option, const json_t *value, void *settings, fa_error *err)
{
    bool is_list = option->repeats && json_is_array(value);
    size_t count = is_list ? json_array_size(value) : value != NULL;
    bool ok = fa_option_clear(option, settings, err);
    for (size_t i = 0; ok && i < count; i++) {
        const char *text = json_string_value(is_list ? json_array_get(value, i) : value);
        ok = text ? fa_option_set(option, text, settings, err) : fa_fail(err, FA_INVALID, "it is not text");
    }
    return ok;
}

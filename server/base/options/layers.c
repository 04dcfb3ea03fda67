#include "server/base/options/layers.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "server/base/options/values.h"

struct fa_owned_text {
    struct fa_owned_text *next;
    char text[];
};

bool fa_options_find(const fa_syntax *syntax, const char *name, fa_option_cursor *at)
{
    for (*at = (fa_option_cursor){0}; fa_options_next(syntax, at);) {
        if (strcmp(at->option->name, name) == 0) {
            return true;
        }
    }
    return false;
}

size_t fa_options_distance(const char *typed, const char *name)
{
    const char *part = strstr(name, typed);
    if (part && (part == name || part[-1] == '-')) {
        return strcmp(name, typed) == 0 ? 0 : part == name ? 1 : 2;
    }
    return 2 + fa_text_distance(typed, name);
}

static const char *find_nearest(const fa_syntax *syntax, const char *typed, bool is_flag)
{
    const char *nearest = is_flag ? "help" : "";
    for (fa_option_cursor at = {0}; fa_options_next(syntax, &at);) {
        const char *name = at.option->name;
        if ((is_flag || !at.option->command_only) &&
            (!*nearest || fa_options_distance(typed, name) < fa_options_distance(typed, nearest))) {
            nearest = name;
        }
    }
    return nearest;
}

const char *fa_options_nearest_flag(const fa_syntax *syntax, const char *typed)
{
    return find_nearest(syntax, typed, true);
}

const char *fa_options_nearest_key(const fa_syntax *syntax, const char *typed)
{
    return find_nearest(syntax, typed, false);
}

bool fa_layers_set(fa_layers *layers, fa_layer layer, const fa_option_cursor *at, const char *text,
                   fa_error *err)
{
    if (at->number > FA_MAX_OPTIONS) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a command can have %d options", FA_MAX_OPTIONS);
    }
    const fa_option *option = at->option;
    char *settings = layers->settings + at->base;
    uint8_t *given = &layers->given[at->number - 1];
    if (option->repeats && *given != FA_LAYER_NONE && *given < layer) {
        memset(settings + option->field, 0, sizeof(fa_text_list));
    }
    *given = (uint8_t)layer;
    fa_option_file *file = fa_layers_file(layers);
    if (file) {
        file->given[at->number - 1] = text;
    }
    return fa_option_set(option, text, settings, err);
}

fa_option_file *fa_layers_file(const fa_layers *layers)
{
    return layers->syntax->configurable ? (void *)(layers->settings + layers->syntax->file_field) : NULL;
}

const char *fa_layers_format(const fa_layers *layers, fa_error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    struct fa_owned_text *owned = length < 0 ? NULL : malloc(sizeof *owned + (size_t)length + 1);
    if (!owned) {
        fa_fail_memory(err);
        return NULL;
    }
    va_start(arguments, format);
    vsnprintf(owned->text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    fa_option_file *file = fa_layers_file(layers);
    owned->next = file->owned;
    file->owned = owned;
    return owned->text;
}

void fa_option_file_close(fa_option_file *file)
{
    while (file->owned) {
        struct fa_owned_text *next = file->owned->next;
        free(file->owned);
        file->owned = next;
    }
}

/* Options from FEDAGG_* variables. Other variables with that prefix are ignored: the scripts
 * have their own, and Kubernetes makes some for any service that is called fedagg. */
#include "server/base/options/layers.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/log.h"
#include "core/text.h"

fa_name fa_option_variable(const fa_syntax *syntax, const fa_option *option)
{
    fa_name name = {""};
    if (option->variable || (syntax->configurable && !option->command_only)) {
        name = fa_name_of("FEDAGG_%s", option->name);
    }
    for (char *letter = name.text; *letter; letter++) {
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
    }
    return name;
}

/* Up to a comma or a line's end that is not within double quotes. */
static size_t item_length(const char *text)
{
    size_t length = 0;
    for (bool quoted = false; text[length] && (quoted || !strchr(",\n", text[length])); length++) {
        quoted ^= text[length] == '"';
    }
    return length;
}

static bool set_list(fa_layers *layers, const fa_option_cursor *at, const char *text, fa_error *err)
{
    for (text += strspn(text, ", \r\n"); *text; text += strspn(text, ", \r\n")) {
        size_t length = item_length(text);
        while (text[length - 1] == ' ' || text[length - 1] == '\r') {
            length--;
        }
        const char *item = fa_layers_format(layers, err, "%.*s", (int)length, text);
        if (!item || !fa_layers_set(layers, FA_LAYER_VARIABLES, at, item, err)) {
            return false;
        }
        text += length;
    }
    return true;
}

static bool set(fa_layers *layers, const fa_option_cursor *at, const char *text, fa_error *err)
{
    size_t length = strlen(text);
    if (layers->syntax->configurable && at->option->repeats) {
        return set_list(layers, at, text, err);
    }
    if (text[length - 1] == '\r') {
        return fa_fail(err, FA_INVALID,
                       "it ends in a carriage return: give the file that sets it Unix line ends");
    }
    return fa_layers_set(layers, FA_LAYER_VARIABLES, at, text, err);
}

bool fa_layers_read_variables(fa_layers *layers, fa_error *err)
{
    for (fa_option_cursor at = {0}; fa_options_next(layers->syntax, &at);) {
        fa_name name = fa_option_variable(layers->syntax, at.option);
        const char *text = *name.text ? getenv(name.text) : NULL;
        if (text && *text && !set(layers, &at, text, err)) {
            return fa_fail_within(err, "%s", name.text);
        }
    }
    return true;
}

static void warn_if_mistyped(const fa_syntax *syntax, const char *typed)
{
    fa_name meant = {""};
    for (fa_option_cursor at = {0}; fa_options_next(syntax, &at);) {
        fa_name name = fa_option_variable(syntax, at.option);
        size_t distance = fa_text_distance(typed, name.text);
        if (distance == 0) {
            return;
        }
        meant = distance == 1 ? name : meant;
    }
    if (*meant.text) {
        fa_log(FA_LOG_WARNING, "the variable %s is ignored; the nearest is %s", typed, meant.text);
    }
}

void fa_options_warn_of_variables(const fa_syntax *syntax)
{
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, "FEDAGG_", strlen("FEDAGG_")) == 0) {
            fa_name typed = fa_name_of("%.*s", (int)strcspn(*entry, "="), *entry);
            warn_if_mistyped(syntax, typed.text);
        }
    }
}

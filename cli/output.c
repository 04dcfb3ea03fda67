#include "cli/output.h"

#include <stdio.h>
#include <stdlib.h>

#include "clients/c/answers.h"
#include "core/text.h"

fa_name fa_output_plain(const char *text)
{
    fa_name copy = fa_name_of("%s", text ? text : "");
    fa_text_scrub(copy.text);
    return copy;
}

bool fa_output_json(char *json)
{
    if (!json) {
        return false;
    }
    fa_text_scrub(json); /* JSON escapes the ASCII controls, but terminals also obey those from U+0080 */
    puts(json);
    free(json);
    return true;
}

bool fa_output_value(json_t *value, size_t flags, fa_error *err)
{
    char *text = json_dumps(value, flags);
    json_decref(value);
    return fa_output_json(text) || fa_fail_memory(err);
}

bool fa_output_message(const ProtobufCMessage *message, fa_error *err)
{
    return fa_output_json(fa_json_line(fa_message_to_json(message), err));
}

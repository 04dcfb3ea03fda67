#include "cli/output.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"

fa_name fa_output_plain(const char *text)
{
    fa_name copy;
    snprintf(copy.text, sizeof copy.text, "%s", text ? text : "");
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

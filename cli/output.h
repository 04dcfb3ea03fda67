/* Prints text and JSON on standard output, in a form that is safe for a terminal. Only the main thread uses
 * it. */
#pragma once

#include "core/names.h"
#include "rpc/json.h"

/* A copy of text from a file or a server that is safe for a terminal. Long text is cut short. */
fa_name fa_output_plain(const char *text);

/* Prints a line of JSON and frees it. For NULL, which is how making one fails, it only returns false. */
bool fa_output_json(char *json);
/* Prints a value with Jansson's `flags`, and releases it. NULL stands for a lack of memory. */
bool fa_output_value(json_t *value, size_t flags, fa_error *err);
bool fa_output_message(const ProtobufCMessage *message, fa_error *err);

/* What the commands print on standard output. */
#pragma once

#include "core/names.h"

/* A copy of text from a file or a server that is safe for a terminal. Long text is cut short. */
fa_name fa_output_plain(const char *text);

/* Prints a line of JSON and frees it. For NULL, which is how making one fails, it only returns false. */
bool fa_output_json(char *json);

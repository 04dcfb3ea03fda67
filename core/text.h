/* Text from outside. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether these bytes are UTF-8 with no NUL. */
bool fa_text_is_utf8(const char *text, size_t length);

/* Whether this is UTF-8 with no control character: fit for a name. */
bool fa_text_is_plain(const char *text);

/* Makes text plain in place: each control character, and each byte that is not UTF-8, becomes '?'. */
void fa_text_scrub(char *text);

/* The number of single-byte edits between two texts, over their first 128 bytes: for "did you mean". */
size_t fa_text_distance(const char *a, const char *b);

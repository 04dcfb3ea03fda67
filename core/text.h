/* Checks text that comes from outside, and builds text for people. These functions allocate nothing and keep
 * no state. Any thread may use them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether these bytes are UTF-8 with no NUL. */
bool fa_text_is_utf8(const char *text, size_t length);

/* Whether this is UTF-8 with no control character: fit for a name. */
bool fa_text_is_plain(const char *text);

/* Makes text plain in place: each control character, and each byte that is not UTF-8, becomes '?'. */
void fa_text_scrub(char *text);

/* The number of single-byte edits and swaps between two texts, over their first 128 bytes: for "did you
 * mean". */
size_t fa_text_distance(const char *a, const char *b);

/* Writes 2 * `size` lower-case hex digits, and then a NUL. */
void fa_text_hex(char *text, const void *bytes, size_t size);

/* Adds to the string in a buffer of `size` bytes. What does not fit is cut off. */
__attribute__((format(printf, 3, 4))) void fa_text_append(char *text, size_t size, const char *format, ...);

/* The same for an array, which knows its size. */
#define FA_APPEND(array, ...) fa_text_append(array, sizeof(array), __VA_ARGS__)

/* Option values that are more than a number or a word, with their readers for a table of options. A
 * list borrows its texts. These functions keep no state, so any thread may call them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

enum {
    FA_MAX_REPEATS = 256, /* of one option */
    FA_MAX_SETTING_KEY = 128,
    FA_MAX_SETTING_TEXT = 1024,
};

typedef struct {
    const char *items[FA_MAX_REPEATS]; /* borrowed */
    size_t count;
} fa_text_list;

bool fa_text_list_has(const fa_text_list *list, const char *text);

/* Adds to an fa_text_list, which it keeps sorted and free of repeats. */
bool fa_read_pattern(const char *text, void *field, fa_error *err);

/* KEY=VALUE, for clients. The value is a flag or a number if it looks like one, unless it is in double
 * quotes. */
typedef struct {
    char key[FA_MAX_SETTING_KEY + 1];
    enum {
        FA_VALUE_TEXT,
        FA_VALUE_INTEGER,
        FA_VALUE_NUMBER,
        FA_VALUE_FLAG
    } kind;
    char text[FA_MAX_SETTING_TEXT + 1];
    int64_t integer; /* and the flag */
    double number;
} fa_key_value;

bool fa_setting_parse(const char *text, fa_key_value *setting, fa_error *err);
/* Fails, too, if clients would get as text what may have been meant as a flag or a number, such as `no` or
 * `0,01`. It is for what a user has just given, and not for what is stored. */
bool fa_setting_check(const char *text, fa_error *err);
/* Returns the index of the setting with that key, or the list's count if it has none. */
size_t fa_setting_find(const fa_text_list *list, const char *key);
/* Adds to an fa_text_list, in place of an earlier value for the same key. */
bool fa_read_setting(const char *text, void *field, fa_error *err);

/* A metric and its better direction, typed as METRIC:max or METRIC:min. */
typedef struct {
    char metric[129]; /* empty if there is no goal */
    bool maximise;
} fa_goal;

bool fa_read_goal(const char *text, void *field, fa_error *err);

/* These read into a double. The last two read "auto" as NaN. */
bool fa_read_non_negative(const char *text, void *field, fa_error *err);
bool fa_read_fraction(const char *text, void *field, fa_error *err); /* from 0, and below 1 */
bool fa_read_positive_or_auto(const char *text, void *field, fa_error *err);
bool fa_read_fraction_or_auto(const char *text, void *field, fa_error *err);

#include "server/base/options/values.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/registry.h"
#include "core/text.h"

bool fa_text_list_has(const fa_text_list *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i], text) == 0) {
            return true;
        }
    }
    return false;
}

static bool insert(fa_text_list *list, size_t at, const char *text, fa_error *err)
{
    if (list->count == FA_MAX_REPEATS) {
        return fa_fail(err, FA_INVALID, "it can be given at most %d times", FA_MAX_REPEATS);
    }
    memmove(list->items + at + 1, list->items + at, (list->count++ - at) * sizeof *list->items);
    list->items[at] = text;
    return true;
}

bool fa_read_pattern(const char *text, void *field, fa_error *err)
{
    if (!*text || !fa_text_is_plain(text)) {
        return fa_fail(err, FA_INVALID, "expected a tensor's name, or a pattern such as 'encoder.*'");
    }
    fa_text_list *list = field;
    size_t at = 0;
    while (at < list->count && strcmp(list->items[at], text) < 0) {
        at++;
    }
    return (at < list->count && strcmp(list->items[at], text) == 0) || insert(list, at, text, err);
}

/* In decimal digits only: "inf" and "0x10" are words. */
static bool parse_number(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end > text && !*end && strspn(text, "0123456789+-.eE") == strlen(text) && isfinite(*number);
}

static void classify(fa_key_value *setting)
{
    char *text = setting->text;
    size_t length = strlen(text);
    if (length >= 2 && text[0] == '"' && text[length - 1] == '"') {
        memmove(text, text + 1, length - 2);
        text[length - 2] = '\0';
    } else if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0) {
        setting->kind = FA_VALUE_FLAG;
        setting->integer = strcasecmp(text, "true") == 0;
    } else if (parse_number(text, &setting->number)) {
        char *end;
        errno = 0;
        setting->integer = strtoll(text, &end, 10);
        setting->kind = *end ? FA_VALUE_NUMBER : errno == 0 ? FA_VALUE_INTEGER : FA_VALUE_TEXT;
    }
}

/* The length of the text from `*start` to `end`, once spaces around it are left out. */
static size_t trim(const char **start, const char *end)
{
    while (*start < end && isspace((unsigned char)**start)) {
        ++*start;
    }
    while (end > *start && isspace((unsigned char)end[-1])) {
        end--;
    }
    return (size_t)(end - *start);
}

bool fa_setting_parse(const char *text, fa_key_value *setting, fa_error *err)
{
    const char *equals = strchr(text, '=');
    const char *key = text;
    size_t key_length = equals ? trim(&key, equals) : 0;
    if (key_length == 0 || !fa_text_is_utf8(text, strlen(text))) {
        return fa_fail(err, FA_INVALID, "expected KEY=VALUE, such as lr=0.01, got '%.100s'", text);
    }
    const char *value = equals + 1;
    size_t value_length = trim(&value, value + strlen(value));
    if (key_length > FA_MAX_SETTING_KEY || value_length > FA_MAX_SETTING_TEXT) {
        return fa_fail(err, FA_INVALID, "a key can have %d bytes and a value %d", FA_MAX_SETTING_KEY,
                       FA_MAX_SETTING_TEXT);
    }
    *setting = (fa_key_value){.kind = FA_VALUE_TEXT};
    memcpy(setting->key, key, key_length);
    memcpy(setting->text, value, value_length);
    classify(setting);
    return true;
}

/* Whether it would be a number if it had no separators between its digits, and a plain minus sign. */
static bool resembles_number(const char *text)
{
    /* The last three are a no-break space, a narrow one, and the typographic minus. */
    static const char *const marks[] = {",", "_", "'", " ", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x88\x92"};
    const char *comma = strrchr(text, ',');
    if (comma && comma != strchr(text, ',') && strspn(comma + 1, "0123456789") != 3) {
        return false; /* a list, such as 8,16,32 */
    }
    char bare[FA_MAX_SETTING_TEXT + 1];
    size_t length = 0;
    for (const char *at = text; *at;) {
        size_t mark = 0;
        for (size_t i = 0; i < FA_COUNT(marks); i++) {
            mark = strncmp(at, marks[i], strlen(marks[i])) == 0 ? strlen(marks[i]) : mark;
        }
        bare[length] = *at;
        length += mark == 0;
        at += mark > 0 ? mark : 1;
    }
    bare[length] = '\0';
    double number;
    return length < strlen(text) && parse_number(bare, &number);
}

bool fa_setting_check(const char *text, fa_error *err)
{
    fa_key_value setting;
    if (!fa_setting_parse(text, &setting, err)) {
        return false;
    }
    const char *value = strchr(text, '=') + 1;
    trim(&value, value + strlen(value));
    if (setting.kind != FA_VALUE_TEXT || *value == '"') {
        return true;
    }
    bool is_yes = strcasecmp(setting.text, "yes") == 0 || strcasecmp(setting.text, "on") == 0;
    bool is_no = strcasecmp(setting.text, "no") == 0 || strcasecmp(setting.text, "off") == 0;
    const char *advice = is_yes  ? "true for a boolean"
                         : is_no ? "false for a boolean"
                                 : "a number like 1500 or 0.01";
    return !(is_yes || is_no || resembles_number(setting.text)) ||
           fa_fail(
               err, FA_INVALID,
               "clients would get %s as the text '%.80s'; write %s, or \"%.80s\" with the quotes for text",
               setting.key, setting.text, advice, setting.text);
}

size_t fa_setting_find(const fa_text_list *list, const char *key)
{
    size_t index = 0;
    fa_key_value setting;
    fa_error never;
    while (index < list->count &&
           !(fa_setting_parse(list->items[index], &setting, &never) && strcmp(setting.key, key) == 0)) {
        index++;
    }
    return index;
}

bool fa_read_setting(const char *text, void *field, fa_error *err)
{
    fa_text_list *list = field;
    fa_key_value setting;
    if (!fa_setting_parse(text, &setting, err)) {
        return false;
    }
    size_t index = fa_setting_find(list, setting.key);
    if (index == list->count) {
        return insert(list, index, text, err);
    }
    list->items[index] = text;
    return true;
}

bool fa_read_goal(const char *text, void *field, fa_error *err)
{
    fa_goal *goal = field;
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    if (length == 0 || length >= sizeof goal->metric ||
        (strcasecmp(colon, ":max") != 0 && strcasecmp(colon, ":min") != 0)) {
        return fa_fail(err, FA_INVALID,
                       "expected a metric and a direction, such as accuracy:max or loss:min");
    }
    snprintf(goal->metric, sizeof goal->metric, "%.*s", (int)length, text);
    goal->maximise = strcasecmp(colon, ":max") == 0;
    return true;
}

bool fa_read_non_negative(const char *text, void *field, fa_error *err)
{
    double *number = field;
    return (parse_number(text, number) && *number >= 0) ||
           fa_fail(err, FA_INVALID, "expected a number of 0 or more, got '%.100s'", text);
}

bool fa_read_fraction(const char *text, void *field, fa_error *err)
{
    double *number = field;
    return (parse_number(text, number) && *number >= 0 && *number < 1) ||
           fa_fail(err, FA_INVALID, "expected a number from 0 to below 1, got '%.100s'", text);
}

static bool read_auto(const char *text, double *number)
{
    *number = NAN;
    return strcmp(text, "auto") == 0;
}

bool fa_read_positive_or_auto(const char *text, void *field, fa_error *err)
{
    double *number = field;
    return read_auto(text, number) || (parse_number(text, number) && *number > 0) ||
           fa_fail(err, FA_INVALID, "expected a number above 0, got '%.100s'", text);
}

bool fa_read_fraction_or_auto(const char *text, void *field, fa_error *err)
{
    return read_auto(text, field) || fa_read_fraction(text, field, err);
}

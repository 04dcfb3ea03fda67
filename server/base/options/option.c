/* Reads one option's value from text, and writes it back as text. */
#include "server/base/options/options.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "core/text.h"
#include "server/base/options/units.h"
#include "server/base/options/values.h"

static const fa_choice truths[] = {{"true", 1}, {"false", 0}, {"yes", 1}, {"no", 0},
                                   {"on", 1},   {"off", 0},   {"1", 1},   {"0", 0}};

static fa_name spell_count(uint64_t count)
{
    return fa_name_of("%" PRIu64, count);
}

static const struct {
    const char *placeholder;
    bool (*parse)(const char *text, uint64_t *number, fa_error *err);
    fa_name (*spell)(uint64_t number);
} numbers[FA_OPTION_CUSTOM + 1] = {
    [FA_OPTION_COUNT] = {"N", fa_parse_count, spell_count},
    [FA_OPTION_SIZE] = {"SIZE", fa_parse_size, fa_spell_size},
    [FA_OPTION_NUMBER] = {"NUMBER"},
    [FA_OPTION_DURATION] = {"DURATION", fa_parse_duration, fa_spell_duration},
};

fa_name fa_option_placeholder(const fa_option *option)
{
    const char *given = option->placeholder ? option->placeholder : numbers[option->type].placeholder;
    fa_name name = fa_name_of("%s", given ? given : "");
    for (size_t i = 0; !given && i < option->choices.count; i++) {
        const fa_choice *choice = fa_registry_at(&option->choices, i);
        FA_APPEND(name.text, "%s%s", i > 0 ? "|" : "", choice->name);
    }
    return name;
}

fa_name fa_option_range(const fa_option *option)
{
    fa_name (*spell)(uint64_t) = numbers[option->type].spell;
    fa_name range = {""};
    if (option->min > 0 && option->max > 0) {
        range = fa_name_of("%.40s to %.40s", spell(option->min).text, spell(option->max).text);
    } else if (option->min > 0) {
        range = fa_name_of("at least %.40s", spell(option->min).text);
    } else if (option->max > 0) {
        range = fa_name_of("at most %.40s", spell(option->max).text);
    }
    for (size_t i = 0; option->names && i < option->names->count; i++) {
        const char *const *name = fa_registry_at(option->names, i);
        FA_APPEND(range.text, "%s%s", i > 0 ? ", " : "", *name);
    }
    return range;
}

static bool set_number(const fa_option *option, const char *text, uint64_t *field, fa_error *err)
{
    uint64_t number;
    if (!numbers[option->type].parse(text, &number, err)) {
        return false;
    }
    if (number < option->min || (option->max > 0 && number > option->max)) {
        return fa_fail(err, FA_INVALID, "expected %s, got %s", fa_option_range(option).text,
                       numbers[option->type].spell(number).text);
    }
    *field = number;
    return true;
}

static bool set_switch(const char *text, bool *field, fa_error *err)
{
    for (size_t i = 0; i < FA_COUNT(truths); i++) {
        if (strcasecmp(text, truths[i].name) == 0) {
            *field = truths[i].value;
            return true;
        }
    }
    return fa_fail(err, FA_INVALID, "expected true or false, got '%.80s'", text);
}

static bool set_text(const fa_option *option, const char *text, const char **field, fa_error *err)
{
    if (option->names && !fa_registry_require(option->names, text, err)) {
        return false;
    }
    *field = text;
    return true;
}

static bool set_choice(const fa_option *option, const char *text, void *field, fa_error *err)
{
    const fa_choice *choice = fa_registry_require(&option->choices, text, err);
    if (choice) {
        memcpy(field, &choice->value, sizeof choice->value); /* every enum has the size of an int */
    }
    return choice != NULL;
}

bool fa_option_set(const fa_option *option, const char *text, void *settings, fa_error *err)
{
    if (!*text) {
        return fa_fail(err, FA_INVALID, "its value is empty");
    }
    void *field = (char *)settings + option->field;
    switch (option->type) {
    case FA_OPTION_SWITCH:
        return set_switch(text, field, err);
    case FA_OPTION_TEXT:
        return set_text(option, text, field, err);
    case FA_OPTION_CHOICE:
        return set_choice(option, text, field, err);
    case FA_OPTION_NUMBER:
    case FA_OPTION_CUSTOM:
        return option->read(text, field, err);
    default:
        return set_number(option, text, field, err);
    }
}

static size_t size_of_field(const fa_option *option)
{
    if (option->repeats) {
        return sizeof(fa_text_list);
    }
    switch (option->type) {
    case FA_OPTION_SWITCH:
        return sizeof(bool);
    case FA_OPTION_TEXT:
        return sizeof(const char *);
    case FA_OPTION_CHOICE:
        return sizeof(int);
    case FA_OPTION_CUSTOM:
        assert(option->read == fa_read_goal);
        return sizeof(fa_goal);
    default:
        return sizeof(uint64_t);
    }
}

bool fa_option_clear(const fa_option *option, void *settings, fa_error *err)
{
    if (option->fallback) {
        return fa_option_set(option, option->fallback, settings, err);
    }
    memset((char *)settings + option->field, 0, size_of_field(option));
    return true;
}

static const char *name_choice(const fa_option *option, const void *field)
{
    for (size_t i = 0; i < option->choices.count; i++) {
        const fa_choice *choice = fa_registry_at(&option->choices, i);
        if (memcmp(field, &choice->value, sizeof choice->value) == 0) {
            return choice->name;
        }
    }
    return NULL;
}

fa_name fa_option_spell(const fa_option *option, const void *settings)
{
    const void *field = (const char *)settings + option->field;
    if (option->type == FA_OPTION_NUMBER) {
        return isnan(*(const double *)field) ? (fa_name){"auto"} : fa_name_real(*(const double *)field);
    }
    if (numbers[option->type].spell) {
        return numbers[option->type].spell(*(const uint64_t *)field);
    }
    const char *word = option->type == FA_OPTION_SWITCH   ? (*(const bool *)field ? "true" : "false")
                       : option->type == FA_OPTION_CHOICE ? name_choice(option, field)
                       : option->type == FA_OPTION_TEXT   ? *(const char *const *)field
                                                          : NULL;
    return fa_name_of("%s", word ? word : "");
}

bool fa_options_next(const fa_syntax *syntax, fa_option_cursor *at)
{
    for (; at->group < FA_MAX_OPTION_GROUPS; at->group++, at->row = 0) {
        const fa_option_group *group = &syntax->groups[at->group];
        if (at->row < group->options.count) {
            at->option = fa_registry_at(&group->options, at->row++);
            at->base = group->base;
            at->number++;
            return true;
        }
    }
    return false;
}

bool fa_options_set_defaults(const fa_syntax *syntax, void *settings, fa_error *err)
{
    for (fa_option_cursor at = {0}; fa_options_next(syntax, &at);) {
        if (at.option->fallback &&
            !fa_option_set(at.option, at.option->fallback, (char *)settings + at.base, err)) {
            return fa_fail_within(err, "--%s", at.option->name);
        }
    }
    return true;
}

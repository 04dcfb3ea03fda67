/* All arithmetic here is in integers, so that 0.1s is exactly 100ms and no size loses its last bits. */
#include "server/base/options/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "core/checked.h"
#include "core/clock.h"

typedef struct {
    const char *name; /* NULL past the last unit */
    uint64_t scale;
} unit;

#define MINUTE (60 * FA_SECOND)
#define HOUR (60 * MINUTE)

/* Spelling takes the first unit that divides, so each table starts with the usual names, largest first. */
// clang-format off
static const unit size_units[] = {
    {"TiB", FA_GIB << 10}, {"GiB", FA_GIB},    {"MiB", FA_MIB}, {"KiB", FA_KIB}, {"B", 1},
    {"Ti", FA_GIB << 10},  {"Gi", FA_GIB},     {"Mi", FA_MIB},  {"Ki", FA_KIB},
    {"T", FA_GIB << 10},   {"G", FA_GIB},      {"M", FA_MIB},   {"K", FA_KIB},   {"", 1},
    {"TB", 1000000000000}, {"GB", 1000000000}, {"MB", 1000000}, {"kB", 1000},    {NULL},
};

static const unit time_units[] = {
    {"d", 24 * HOUR},    {"h", HOUR},     {"m", MINUTE},       {"s", FA_SECOND},
    {"ms", FA_MILLISECOND}, {"us", 1000}, {"ns", 1},
    {"day", 24 * HOUR},  {"hour", HOUR},  {"minute", MINUTE},  {"second", FA_SECOND},
    {"days", 24 * HOUR}, {"hours", HOUR}, {"minutes", MINUTE}, {"seconds", FA_SECOND},
    {"hr", HOUR},        {"min", MINUTE}, {"sec", FA_SECOND},  {NULL},
};
// clang-format on

static const unit bare_seconds[] = {{"", FA_SECOND}, {NULL}};

/* Wide enough for any 64-bit number times any unit. Past 2^64 a number stops growing, and stays too large. */
typedef unsigned __int128 wide;

static const char *read_digits(const char *text, wide *number)
{
    for (*number = 0; isdigit((unsigned char)*text); text++) {
        *number = *number > UINT64_MAX ? *number : *number * 10 + (unsigned)(*text - '0');
    }
    return text;
}

/* The part of `scale` that the digits from `first` to `end` make when they follow a decimal point. */
static uint64_t fraction_of(uint64_t scale, const char *first, const char *end)
{
    uint64_t part = 0;
    while (end > first) {
        part = (part + (uint64_t)(*--end - '0') * scale) / 10;
    }
    return part;
}

static const unit *find_unit(const unit *units, const char *name, size_t length)
{
    while (units->name && (strlen(units->name) != length || strncasecmp(units->name, name, length) != 0)) {
        units++;
    }
    return units->name ? units : NULL;
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " ");
}

/* Adds one number with its unit to `total`. Returns what follows them, or NULL if they are not there. */
static const char *read_term(const char *text, const unit *units, wide *total)
{
    wide whole;
    const char *point = read_digits(text, &whole);
    const char *decimals = point + (*point == '.');
    const char *end = decimals + strspn(decimals, "0123456789");
    const char *name = skip_spaces(end);
    size_t length = 0;
    while (isalpha((unsigned char)name[length])) {
        length++;
    }
    const unit *found = find_unit(units, name, length);
    if (!found || (point == text && end == decimals)) {
        return NULL;
    }
    if (*total <= UINT64_MAX) {
        *total += whole * found->scale + fraction_of(found->scale, decimals, end);
    }
    return skip_spaces(name + length);
}

static bool narrow(const char *text, wide number, uint64_t *result, fa_error *err)
{
    *result = (uint64_t)number;
    return number <= UINT64_MAX || fa_fail(err, FA_INVALID, "'%.80s' is too large", text);
}

bool fa_parse_count(const char *text, uint64_t *count, fa_error *err)
{
    wide number;
    const char *rest = read_digits(text, &number);
    if (rest == text || *rest) {
        return fa_fail(err, FA_INVALID, "expected a whole number, got '%.80s'", text);
    }
    return narrow(text, number, count, err);
}

bool fa_parse_size(const char *text, uint64_t *bytes, fa_error *err)
{
    wide total = 0;
    const char *rest = read_term(skip_spaces(text), size_units, &total);
    if (!rest || *rest) {
        return fa_fail(err, FA_INVALID, "expected a size such as 512MiB or 2G, got '%.80s'", text);
    }
    return narrow(text, total, bytes, err);
}

bool fa_parse_duration(const char *text, uint64_t *nanoseconds, fa_error *err)
{
    wide total = 0;
    const char *rest = read_term(skip_spaces(text), bare_seconds, &total);
    if (!rest || *rest) {
        total = 0;
        rest = skip_spaces(text);
        do {
            rest = read_term(rest, time_units, &total);
        } while (rest && *rest);
    }
    if (!rest) {
        return fa_fail(err, FA_INVALID, "expected a duration such as 250ms, 90s or 1h30m, got '%.80s'", text);
    }
    return narrow(text, total, nanoseconds, err);
}

static fa_name spell(uint64_t amount, const unit *units)
{
    while (amount % units->scale != 0) {
        units++;
    }
    return fa_name_of("%" PRIu64 "%s", amount / units->scale, amount ? units->name : "");
}

fa_name fa_spell_size(uint64_t bytes)
{
    return spell(bytes, size_units);
}

fa_name fa_spell_duration(uint64_t nanoseconds)
{
    return spell(nanoseconds, time_units);
}

#include "core/log.h"

#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/clock.h"
#include "core/text.h"

enum {
    LIMITED_LINES_A_SECOND = 20
};

static _Atomic fa_log_level threshold = FA_LOG_INFO;
static _Atomic fa_log_format style = FA_LOG_TEXT;

static void print_line(const char *line)
{
    fprintf(stderr, "%s\n", line);
}

static void (*emit)(const char *line) = print_line;

fa_log_time fa_log_time_of(uint64_t unix_nanoseconds)
{
    struct timespec moment = fa_timespec(unix_nanoseconds);
    struct tm calendar;
    fa_log_time time;
    strftime(time.text, sizeof time.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&moment.tv_sec, &calendar));
    FA_APPEND(time.text, ".%03ldZ", moment.tv_nsec / 1000000);
    return time;
}

static json_t *field_value(const fa_log_field *field)
{
    const double exact = 0x1p53;
    double number = field->number;
    if (field->text) {
        return json_string(field->text);
    }
    if (!isfinite(number)) {
        return json_null();
    }
    bool whole = number > -exact && number < exact && number == (double)(json_int_t)number;
    return whole ? json_integer((json_int_t)number) : json_real(number);
}

/* A field that there is no memory for is left out. */
static void add_field(json_t *line, const fa_log_field *field)
{
    if (field->group && !json_object_get(line, field->group)) {
        json_object_set_new(line, field->group, json_object());
    }
    json_object_set_new(field->group ? json_object_get(line, field->group) : line, field->name,
                        field_value(field));
}

static void write_json(const char *time, const char *level, const char *message, const fa_log_field *fields,
                       size_t count)
{
    json_t *line = json_pack("{s:s, s:s, s:s}", "time", time, "level", level, "message", message);
    for (size_t i = 0; i < count; i++) {
        add_field(line, &fields[i]);
    }
    char *text = json_dumps(line, JSON_COMPACT | JSON_REAL_PRECISION(15));
    if (text) {
        emit(text);
    } else {
        char plain[128];
        snprintf(plain, sizeof plain, "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"out of memory\"}",
                 time, level);
        emit(plain);
    }
    free(text);
    json_decref(line);
}

__attribute__((format(printf, 4, 0))) static void write_line(fa_log_level level, const fa_log_field *fields,
                                                             size_t count, const char *format,
                                                             va_list arguments)
{
    static const char *const levels[] = {"error", "warning", "info", "debug"};
    char message[4096];
    vsnprintf(message, sizeof message, format, arguments);
    fa_text_scrub(message);

    fa_log_time time = fa_log_time_of(fa_clock_read(CLOCK_REALTIME));
    if (style == FA_LOG_JSON) {
        write_json(time.text, levels[level], message, fields, count);
    } else {
        char line[sizeof time.text + sizeof " warning: " + sizeof message];
        snprintf(line, sizeof line, "%s %s: %s", time.text, levels[level], message);
        emit(line);
    }
}

static bool within_allowance(void)
{
    static _Atomic uint64_t current_second;
    static _Atomic unsigned lines;
    uint64_t second = fa_now() / FA_SECOND;
    if (atomic_exchange(&current_second, second) != second) {
        unsigned wanted = atomic_exchange(&lines, 0);
        if (wanted > LIMITED_LINES_A_SECOND) {
            fa_log(FA_LOG_WARNING, "%u lines were left out of the log", wanted - LIMITED_LINES_A_SECOND);
        }
    }
    return atomic_fetch_add(&lines, 1) < LIMITED_LINES_A_SECOND;
}

void fa_log_set_level(fa_log_level level)
{
    threshold = level;
}

void fa_log_set_format(fa_log_format format)
{
    style = format;
}

void fa_log_set_writer(void (*writer)(const char *line))
{
    emit = writer;
}

void fa_log(fa_log_level level, const char *format, ...)
{
    if (level <= threshold) {
        va_list arguments;
        va_start(arguments, format);
        write_line(level, NULL, 0, format, arguments);
        va_end(arguments);
    }
}

void fa_log_fields(fa_log_level level, const fa_log_field *fields, size_t count, const char *format, ...)
{
    if (level <= threshold) {
        va_list arguments;
        va_start(arguments, format);
        write_line(level, fields, count, format, arguments);
        va_end(arguments);
    }
}

void fa_log_limited(fa_log_level level, const char *format, ...)
{
    if (level <= threshold && within_allowance()) {
        va_list arguments;
        va_start(arguments, format);
        write_line(level, NULL, 0, format, arguments);
        va_end(arguments);
    }
}

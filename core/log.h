/* The log, which has one line on standard error for each event. Whatever the arguments hold, the line is
 * plain text. Any thread may write to the log. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    FA_LOG_ERROR,
    FA_LOG_WARNING,
    FA_LOG_INFO,
    FA_LOG_DEBUG
} fa_log_level;

typedef enum {
    FA_LOG_TEXT,
    FA_LOG_JSON
} fa_log_format;

void fa_log_set_level(fa_log_level level);    /* FA_LOG_INFO until set */
void fa_log_set_format(fa_log_format format); /* FA_LOG_TEXT until set */
/* Gives each line, without its newline, to `writer` in place of standard error. Call it before threads start.
 */
void fa_log_set_writer(void (*writer)(const char *line));
void fa_log(fa_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

typedef struct {
    const char *name;
    double number;
    const char *text;  /* in place of the number, unless it is NULL */
    const char *group; /* the object that it goes in, or NULL for the line's own */
} fa_log_field;

/* For a line whose figures a program may want: in JSON they are fields, beside the message. */
void fa_log_fields(fa_log_level level, const fa_log_field *fields, size_t count, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* For events that a peer can repeat at will: all callers share an allowance of lines each second. */
void fa_log_limited(fa_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

typedef struct {
    char text[32]; /* 2025-03-01T12:00:00.250Z */
} fa_log_time;

fa_log_time fa_log_time_of(uint64_t unix_nanoseconds);

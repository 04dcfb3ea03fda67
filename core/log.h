/* One line on standard error for each event. Whatever the arguments hold, it stays one line of plain text. */
#pragma once

typedef enum {
    FA_LOG_ERROR,
    FA_LOG_WARNING,
    FA_LOG_INFO,
    FA_LOG_DEBUG
} fa_log_level;

void fa_log_set_level(fa_log_level level); /* FA_LOG_INFO until set */
void fa_log(fa_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* For events that a peer can repeat at will: all callers share an allowance of lines each second. */
void fa_log_limited(fa_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

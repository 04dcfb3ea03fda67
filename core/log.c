#include "core/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "core/clock.h"
#include "core/text.h"

enum {
    LIMITED_LINES_A_SECOND = 20
};

static _Atomic fa_log_level threshold = FA_LOG_INFO;

__attribute__((format(printf, 2, 0))) static void write_line(fa_log_level level, const char *format,
                                                             va_list arguments)
{
    static const char *const levels[] = {"error", "warning", "info", "debug"};
    char message[4096];
    vsnprintf(message, sizeof message, format, arguments);
    fa_text_scrub(message);

    struct timespec now = fa_timespec(fa_clock_read(CLOCK_REALTIME));
    struct tm calendar;
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &calendar));
    fprintf(stderr, "%s.%03ldZ %s: %s\n", date, now.tv_nsec / 1000000, levels[level], message);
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

void fa_log(fa_log_level level, const char *format, ...)
{
    if (level <= threshold) {
        va_list arguments;
        va_start(arguments, format);
        write_line(level, format, arguments);
        va_end(arguments);
    }
}

void fa_log_limited(fa_log_level level, const char *format, ...)
{
    if (level <= threshold && within_allowance()) {
        va_list arguments;
        va_start(arguments, format);
        write_line(level, format, arguments);
        va_end(arguments);
    }
}

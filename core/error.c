#include "fedagg/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/text.h"

static const char *const code_names[] = {
#define FA_CODE_NAME(code, name) [code] = (name),
    FA_CODES(FA_CODE_NAME)
#undef FA_CODE_NAME
};

const char *fa_code_name(fa_code code)
{
    return (unsigned)code < FA_CODE_COUNT ? code_names[code] : "unknown";
}

fa_code fa_code_from_name(const char *name, fa_code fallback)
{
    for (int code = 0; code < FA_CODE_COUNT; code++) {
        if (strcmp(code_names[code], name) == 0) {
            return (fa_code)code;
        }
    }
    return fallback;
}

/* The arguments and the cause may point into the message that this replaces. */
__attribute__((format(printf, 4, 0))) static void compose(fa_error *err, fa_code code, const char *cause,
                                                          const char *format, va_list arguments)
{
    fa_error next = {.code = code};
    vsnprintf(next.message, sizeof next.message, format, arguments);
    if (cause) {
        size_t used = strlen(next.message);
        if (snprintf(next.message + used, sizeof next.message - used, ": %s", cause) < 0) {
            next.message[used] = '\0';
        }
    }
    fa_text_scrub(next.message);
    *err = next;
}

void fa_error_set(fa_error *err, fa_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, code, NULL, format, arguments);
    va_end(arguments);
}

void fa_error_set_errno(fa_error *err, const char *format, ...)
{
    int number = errno;
    fa_code code = number == ENOENT ? FA_NOT_FOUND : number == ENOMEM ? FA_NO_MEMORY : FA_IO;
    char buffer[128];
    va_list arguments;
    va_start(arguments, format);
    compose(err, code, strerror_r(number, buffer, sizeof buffer), format, arguments);
    va_end(arguments);
    errno = number;
}

void fa_error_prefix(fa_error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, err->code, err->message, format, arguments);
    va_end(arguments);
}

#include "rpc/status.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/text.h"

enum {
    TIMEOUT_DIGITS = 8,
    LARGEST_TIMEOUT = 99999999,
};

static const struct {
    char letter;
    uint64_t length;
} time_units[] = {
    {'n', 1},         {'u', 1000},           {'m', FA_MILLISECOND},
    {'S', FA_SECOND}, {'M', 60 * FA_SECOND}, {'H', 3600 * FA_SECOND},
};

/* A code that is not here is a fault in the request. Read backwards, the first row of a status wins. */
static const struct {
    fa_code code;
    fa_grpc_status status;
} statuses[] = {
    {FA_OK, FA_GRPC_OK},
    {FA_CANCELLED, FA_GRPC_CANCELLED},
    {FA_INVALID, FA_GRPC_INVALID_ARGUMENT},
    {FA_TIMEOUT, FA_GRPC_DEADLINE_EXCEEDED},
    {FA_NOT_FOUND, FA_GRPC_NOT_FOUND},
    {FA_ALREADY_COUNTED, FA_GRPC_ALREADY_EXISTS},
    {FA_LIMIT_EXCEEDED, FA_GRPC_RESOURCE_EXHAUSTED},
    {FA_INVALID, FA_GRPC_FAILED_PRECONDITION},
    {FA_WRONG_RUN, FA_GRPC_FAILED_PRECONDITION},
    {FA_STALE_ROUND, FA_GRPC_FAILED_PRECONDITION},
    {FA_FUTURE_ROUND, FA_GRPC_FAILED_PRECONDITION},
    {FA_WRONG_BASE, FA_GRPC_FAILED_PRECONDITION},
    {FA_RUN_FINISHED, FA_GRPC_FAILED_PRECONDITION},
    {FA_NO_MODEL, FA_GRPC_FAILED_PRECONDITION},
    {FA_NOT_SELECTED, FA_GRPC_FAILED_PRECONDITION},
    {FA_UNAUTHENTICATED, FA_GRPC_UNAUTHENTICATED},

    {FA_UNSUPPORTED, FA_GRPC_UNIMPLEMENTED},
    {FA_IO, FA_GRPC_INTERNAL},
    {FA_UNAVAILABLE, FA_GRPC_UNAVAILABLE},
    {FA_BUSY, FA_GRPC_UNAVAILABLE},
    {FA_PAUSED, FA_GRPC_UNAVAILABLE},
    {FA_NO_MEMORY, FA_GRPC_UNAVAILABLE},
    {FA_STORAGE_FAILED, FA_GRPC_UNAVAILABLE},
    {FA_CORRUPT, FA_GRPC_DATA_LOSS},
    {FA_DIGEST_MISMATCH, FA_GRPC_DATA_LOSS},
};

fa_grpc_status fa_status_from_code(fa_code code)
{
    for (size_t i = 0; i < FA_COUNT(statuses); i++) {
        if (statuses[i].code == code) {
            return statuses[i].status;
        }
    }
    return FA_GRPC_INVALID_ARGUMENT;
}

fa_code fa_status_to_code(fa_grpc_status status)
{
    for (size_t i = 0; i < FA_COUNT(statuses); i++) {
        if (statuses[i].status == status) {
            return statuses[i].code;
        }
    }
    return FA_IO;
}

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

fa_grpc_status fa_status_parse(const char *text)
{
    size_t digits = count_digits(text);
    unsigned long number = strtoul(text, NULL, 10);
    bool known = digits > 0 && text[digits] == '\0' && number <= FA_GRPC_UNAUTHENTICATED;
    return known ? (fa_grpc_status)number : FA_GRPC_UNKNOWN;
}

void fa_percent_encode(const char *text, char *encoded, size_t capacity)
{
    size_t used = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        /* HTTP/2 forbids a space at either end of a value. */
        bool inner_space = *at == ' ' && used > 0 && at[1] != '\0';
        bool plain = inner_space || (*at > ' ' && *at <= '~' && *at != '%');
        if (used + (plain ? 1 : 3) >= capacity) {
            break;
        }
        if (plain) {
            encoded[used++] = (char)*at;
        } else {
            used += (size_t)snprintf(encoded + used, capacity - used, "%%%02X", *at);
        }
    }
    encoded[used] = '\0';
}

void fa_percent_decode(const char *encoded, char *text, size_t capacity)
{
    size_t used = 0;
    for (const char *at = encoded; *at && used + 1 < capacity; at++) {
        if (at[0] == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            unsigned long byte = strtoul((char[]){at[1], at[2], '\0'}, NULL, 16);
            text[used++] = (char)(byte ? byte : '?');
            at += 2;
        } else {
            text[used++] = *at;
        }
    }
    text[used] = '\0';
    fa_text_scrub(text);
}

fa_timeout_text fa_timeout_format(uint64_t timeout)
{
    size_t unit = 0;
    while (unit + 1 < FA_COUNT(time_units) &&
           fa_divide_up(timeout, time_units[unit].length) > LARGEST_TIMEOUT) {
        unit++;
    }
    fa_timeout_text formatted;
    snprintf(formatted.text, sizeof formatted.text, "%" PRIu64 "%c",
             fa_divide_up(timeout, time_units[unit].length), time_units[unit].letter);
    return formatted;
}

bool fa_timeout_parse(const char *text, uint64_t *timeout, fa_error *err)
{
    size_t digits = count_digits(text);
    for (size_t i = 0; digits > 0 && digits <= TIMEOUT_DIGITS && i < FA_COUNT(time_units); i++) {
        if (text[digits] == time_units[i].letter && text[digits + 1] == '\0') {
            if (!fa_multiply(strtoull(text, NULL, 10), time_units[i].length, timeout)) {
                *timeout = UINT64_MAX;
            }
            return true;
        }
    }
    return fa_fail(err, FA_MALFORMED, "grpc-timeout '%.40s' is not up to 8 digits and a unit", text);
}

bool fa_content_type_is_grpc(const char *type)
{
    size_t length = strcspn(type, "; ");
    return (length == strlen("application/grpc") || length == strlen("application/grpc+proto")) &&
           strncasecmp(type, "application/grpc+proto", length) == 0;
}

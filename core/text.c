#include "core/text.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "core/checked.h"

/* Decodes one character. Returns its length, or 0 if the bytes are not UTF-8. */
static size_t decode(const char *text, size_t available, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    *character = bytes[0];
    if (bytes[0] < 0x80) {
        return 1;
    }
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > available) {
        return 0;
    }
    *character &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        *character = *character << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = *character >= 0xd800 && *character <= 0xdfff;
    return *character < smallest[length] || *character > 0x10ffff || surrogate ? 0 : length;
}

/* The C0 and C1 controls, and the separators that some viewers take for the end of a line. */
static bool is_control(uint32_t character)
{
    return character < 0x20 || (character >= 0x7f && character <= 0x9f) || character == 0x2028 ||
           character == 0x2029;
}

/* Nearly every name is printable ASCII throughout, and a header can hold thousands, so that is skipped a word
 * at a time. A byte gets its top bit from the subtraction if it is below a space, and from the addition if it
 * is DEL; only such a byte, or one that had the bit already, can disturb its neighbour. */
static size_t printable_prefix(const char *text, size_t length)
{
    const uint64_t each_byte = UINT64_MAX / 0xff;
    size_t at = 0;
    for (uint64_t word; length - at >= sizeof word; at += sizeof word) {
        memcpy(&word, text + at, sizeof word);
        if ((word | (word - ' ' * each_byte) | (word + each_byte)) & 0x80 * each_byte) {
            break;
        }
    }
    while (at < length && text[at] >= ' ' && text[at] <= '~') {
        at++;
    }
    return at;
}

static size_t plain_prefix(const char *text, size_t length)
{
    size_t at = printable_prefix(text, length);
    while (at < length) {
        uint32_t character;
        size_t step = decode(text + at, length - at, &character);
        if (step == 0 || is_control(character)) {
            break;
        }
        at += step;
    }
    return at;
}

bool fa_text_is_utf8(const char *text, size_t length)
{
    for (size_t at = printable_prefix(text, length); at < length;) {
        uint32_t character;
        size_t step = decode(text + at, length - at, &character);
        if (step == 0 || character == 0) {
            return false;
        }
        at += step;
    }
    return true;
}

bool fa_text_is_plain(const char *text)
{
    size_t length = strlen(text);
    return plain_prefix(text, length) == length;
}

void fa_text_scrub(char *text)
{
    size_t length = strlen(text);
    for (size_t at = plain_prefix(text, length); at < length; at += plain_prefix(text + at, length - at)) {
        text[at] = '?';
    }
}

size_t fa_text_distance(const char *a, const char *b)
{
    enum {
        LONGEST = 128
    };
    size_t a_length = strnlen(a, LONGEST);
    size_t b_length = strnlen(b, LONGEST);
    size_t rows[3][LONGEST + 1]; /* the last three of the table */
    for (size_t i = 0; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        for (size_t j = 0; j <= b_length; j++) {
            row[j] = i == 0 || j == 0
                         ? i + j
                         : fa_min(above[j - 1] + (a[i - 1] != b[j - 1]), fa_min(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                row[j] = fa_min(row[j], rows[(i + 1) % 3][j - 2] + 1); /* two letters swapped */
            }
        }
    }
    return rows[a_length % 3][b_length];
}

void fa_text_hex(char *text, const void *bytes, size_t size)
{
    *text = '\0';
    for (size_t i = 0; i < size; i++) {
        snprintf(text + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[i]);
    }
}

void fa_text_append(char *text, size_t size, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, size - used, format, arguments);
    va_end(arguments);
}

#include "server/store/roster_file.h"

#include <ctype.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/checked.h"
#include "core/files/mapping.h"
#include "core/text.h"
#include "server/model/update_meta.h"
#include "server/round/cohort/heap.h"

enum {
    MAX_LINES = 1 << 24,
    MAX_BYTES = 1 << 30,
};

/* ---- From bytes to text */

static size_t utf8_room(size_t utf16_bytes)
{
    return utf16_bytes / 2 * 3 + 1;
}

static bool is_utf16(const fa_mapping *file)
{
    return file->size >= 2 &&
           (memcmp(file->bytes, "\xff\xfe", 2) == 0 || memcmp(file->bytes, "\xfe\xff", 2) == 0);
}

/* What cannot be converted ends the text with a byte that is not UTF-8, so that its line gets the blame. */
static bool convert_utf16(const fa_mapping *file, char *text, size_t *length, fa_error *err)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1) {
        return fa_fail_errno(err, "cannot convert it from UTF-16; save it as UTF-8");
    }
    char *from = file->bytes;
    char *to = text;
    size_t left = file->size;
    size_t room = utf8_room(file->size);
    if (iconv(converter, &from, &left, &to, &room) == (size_t)-1) {
        *to++ = '\xff';
    }
    iconv_close(converter);
    *length = (size_t)(to - text);
    return true;
}

static bool read_text(fa_roster *roster, const fa_mapping *file, size_t *length, fa_error *err)
{
    if (file->size > MAX_BYTES) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "it is larger than 1 GiB");
    }
    roster->file_bytes = *length = file->size;
    roster->text = calloc((is_utf16(file) ? utf8_room(file->size) : file->size) + 1, 1);
    if (!roster->text) {
        return fa_fail_memory(err);
    }
    if (is_utf16(file)) {
        return convert_utf16(file, roster->text, length, err);
    }
    if (file->size > 0) {
        memcpy(roster->text, file->bytes, file->size);
    }
    return true;
}

/* ---- One line, as a person types it or a spreadsheet saves it */

#define SEPARATORS ",;\t"
#define REMEDY "if it is part of the name, put the name in double quotes"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Cuts blanks and empty cells off both ends, in place. The last three are a no-break space, a zero-width
 * space, and a byte order mark, of which joined files have several. */
static char *trim(char *start)
{
    static const char *const blanks[] = {" ", "\t", ",", ";", "\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf"};
    char *end = start + strlen(start);
    for (size_t i = 0; i < FA_COUNT(blanks);) {
        size_t size = strlen(blanks[i]);
        bool fits = (size_t)(end - start) >= size;
        if (fits && memcmp(start, blanks[i], size) == 0) {
            start += size;
            i = 0;
        } else if (fits && memcmp(end - size, blanks[i], size) == 0) {
            end -= size;
            i = 0;
        } else {
            i++;
        }
    }
    *end = '\0';
    return start;
}

/* As in CSV, two quotes within the name stand for one. */
static bool unquote(char *text, fa_error *err)
{
    char *to = text;
    char *from = text + 1;
    for (; *from && (*from != '"' || from[1] == '"'); from += 1 + (*from == '"')) {
        *to++ = *from;
    }
    if (!*from) {
        return fa_fail(err, FA_INVALID, "the quote that opens it is not closed");
    }
    *to = '\0';
    const char *rest = trim(from + 1);
    return !*rest || *rest == '#' ||
           fa_fail(err, FA_INVALID, "expected one name to a line, but '%.80s' follows the name", rest);
}

/* "Clinic #2" is a name, and "clinic # the big one" has a comment. */
static bool cut_comment(char *text, fa_error *err)
{
    for (char *mark = strchr(text + 1, '#'); mark; mark = strchr(mark + 1, '#')) {
        if (!strchr(" " SEPARATORS, mark[-1]) || isdigit((unsigned char)mark[1])) {
            continue;
        }
        if (mark[1] && !strchr(" \t#", mark[1])) {
            return fa_fail(err, FA_INVALID, "if '%.80s' is a comment, put a space after the #; " REMEDY,
                           mark);
        }
        *mark = '\0';
        break;
    }
    return true;
}

static bool is_heading(const char *text)
{
    static const char *const headings[] = {"name",    "names",     "client",      "clients",
                                           "site",    "sites",     "id",          "device",
                                           "devices", "client_id", "client_name", "site_name"};
    for (size_t i = 0; i < FA_COUNT(headings); i++) {
        if (strcasecmp(text, headings[i]) == 0) {
            return true;
        }
    }
    return false;
}

static bool check_bare(const char *text, bool is_first, fa_error *err)
{
    static const char *const marks[] = {"- ", "* ", "`", "'", "\xe2\x80\x98", "\xe2\x80\x9c", "\xe2\x80\x9e"};
    for (size_t i = 0; i < FA_COUNT(marks); i++) {
        if (starts_with(text, marks[i])) {
            return fa_fail(err, FA_INVALID, "%.80s starts with a bullet or a quotation mark; " REMEDY, text);
        }
    }
    if (strpbrk(text, SEPARATORS)) {
        return fa_fail(err, FA_INVALID,
                       "expected one name to a line, but '%.80s' has a comma, a semicolon or a tab; " REMEDY,
                       text);
    }
    return !is_first || !is_heading(text) ||
           fa_fail(err, FA_INVALID,
                   "'%s' looks like a heading; remove it, or put it in double quotes if it is a name", text);
}

/* Finds the name in a trimmed line, which it changes in place. `name` gets NULL for a comment. It fails if
 * the line could be meant in more than one way. `is_first` says that no earlier line had a name. */
static bool parse_line(char *text, bool is_first, char **name, fa_error *err)
{
    *name = NULL;
    bool is_excel_hint = is_first && strcmp(text, "sep=") == 0;
    if (*text == '#' || is_excel_hint) {
        return true;
    }
    if (*text == '"' ? !unquote(text, err)
                     : !cut_comment(text, err) || !check_bare(trim(text), is_first, err)) {
        return false;
    }
    *name = *text ? text : NULL;
    return true;
}

/* ---- From text to names */

/* The end of the line that starts here. `next` gets the start of the one after it. */
static char *end_of_line(char *line, const char *end, char **next)
{
    while (line < end && *line != '\n' && *line != '\r') {
        line++;
    }
    *next = line + 1 + (line[0] == '\r' && line[1] == '\n');
    return line;
}

static bool add_line(fa_roster *roster, fa_roster_style style, char *start, char *end, fa_error *err)
{
    if (!fa_text_is_utf8(start, (size_t)(end - start))) {
        return fa_fail(err, FA_INVALID,
                       "it is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8");
    }
    *end = '\0';
    char *name = trim(start);
    if (!*name) {
        return true;
    }
    if (style == FA_ROSTER_PARSED && !parse_line(name, roster->count == 0, &name, err)) {
        return false;
    }
    if (name) {
        roster->names[roster->count++] = name;
    }
    return !name || fa_check_client_name(name, err);
}

static bool split(fa_roster *roster, fa_roster_style style, size_t length, fa_error *err)
{
    const char *end = roster->text + length;
    for (char *line = roster->text; line < end; roster->lines++) {
        end_of_line(line, end, &line);
    }
    if (roster->lines > MAX_LINES) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "it has more than %d lines", MAX_LINES);
    }
    roster->names = calloc(roster->lines + 1, sizeof *roster->names);
    if (!roster->names) {
        return fa_fail_memory(err);
    }
    char *line = roster->text;
    for (size_t number = 1; number <= roster->lines; number++) {
        char *start = line;
        if (!add_line(roster, style, start, end_of_line(start, end, &line), err)) {
            return fa_fail_within(err, "line %zu", number);
        }
    }
    roster->count = fa_sort_names(roster->names, roster->count);
    return true;
}

bool fa_roster_load(fa_roster *roster, const char *path, fa_roster_style style, fa_error *err)
{
    *roster = (fa_roster){0};
    fa_mapping file;
    if (!fa_mapping_open(&file, path, err)) {
        return fa_fail_within(err, "--roster");
    }
    size_t length;
    bool ok = read_text(roster, &file, &length, err);
    fa_mapping_close(&file);
    return (ok && split(roster, style, length, err)) || fa_fail_within(err, "--roster %s", path);
}

uint64_t fa_roster_bytes(const fa_roster *roster)
{
    /* Sorting takes a second array of pointers. */
    return roster->file_bytes + utf8_room(roster->file_bytes) +
           roster->lines * (2 * sizeof(char *) + sizeof(fa_heap_entry));
}

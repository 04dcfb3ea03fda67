#include "server/round/cohort/roster_line.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "core/registry.h"

#define SEPARATORS ",;\t"
#define REMEDY "if it is part of the name, put the name in double quotes"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Empty cells are as good as blanks. The last three are a no-break space, a zero-width space, and a byte
 * order mark, of which joined files have several. */
char *fa_roster_line_trim(char *start)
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
    const char *rest = fa_roster_line_trim(from + 1);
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

bool fa_roster_line_read(char *line, bool is_first, char **name, fa_error *err)
{
    char *text = fa_roster_line_trim(line);
    *name = NULL;
    bool is_excel_hint = is_first && strcmp(text, "sep=") == 0;
    if (!*text || *text == '#' || is_excel_hint) {
        return true;
    }
    if (*text == '"' ? !unquote(text, err)
                     : !cut_comment(text, err) || !check_bare(fa_roster_line_trim(text), is_first, err)) {
        return false;
    }
    *name = *text ? text : NULL;
    return true;
}

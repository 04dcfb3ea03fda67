#include "server/round/cohort/population.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/files/mapping.h"
#include "core/text.h"
#include "server/model/update_meta.h"
#include "server/round/cohort/heap.h"
#include "server/round/cohort/roster_line.h"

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

static bool read_text(fa_population *population, const fa_mapping *file, size_t *length, fa_error *err)
{
    if (file->size > FA_MAX_ROSTER_BYTES) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "it is larger than 1 GiB");
    }
    population->file_bytes = *length = file->size;
    population->text = calloc((is_utf16(file) ? utf8_room(file->size) : file->size) + 1, 1);
    if (!population->text) {
        return fa_fail_memory(err);
    }
    if (is_utf16(file)) {
        return convert_utf16(file, population->text, length, err);
    }
    if (file->size > 0) {
        memcpy(population->text, file->bytes, file->size);
    }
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

static bool add_line(fa_population *population, fa_roster_style style, char *start, char *end, fa_error *err)
{
    if (!fa_text_is_utf8(start, (size_t)(end - start))) {
        return fa_fail(err, FA_INVALID,
                       "it is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8");
    }
    *end = '\0';
    char *name = fa_roster_line_trim(start);
    if (!*name) {
        return true;
    }
    if (style == FA_ROSTER_PARSED && !fa_roster_line_read(name, population->count == 0, &name, err)) {
        return false;
    }
    if (name) {
        population->names[population->count++] = name;
    }
    return !name || fa_check_client_name(name, err);
}

static bool split(fa_population *population, fa_roster_style style, size_t length, fa_error *err)
{
    const char *end = population->text + length;
    for (char *line = population->text; line < end; population->lines++) {
        end_of_line(line, end, &line);
    }
    if (population->lines > FA_MAX_ROSTER_NAMES) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "it has more than %d lines", FA_MAX_ROSTER_NAMES);
    }
    population->names = calloc(population->lines + 1, sizeof *population->names);
    if (!population->names) {
        return fa_fail_memory(err);
    }
    char *line = population->text;
    for (size_t number = 1; number <= population->lines; number++) {
        char *start = line;
        if (!add_line(population, style, start, end_of_line(start, end, &line), err)) {
            return fa_fail_within(err, "line %zu", number);
        }
    }
    population->count = fa_sort_names(population->names, population->count);
    return true;
}

bool fa_population_load(fa_population *population, const char *path, fa_roster_style style, fa_error *err)
{
    *population = (fa_population){0};
    fa_mapping file;
    if (!fa_mapping_open(&file, path, err)) {
        return fa_fail_within(err, "--roster");
    }
    size_t length;
    bool ok = read_text(population, &file, &length, err);
    fa_mapping_close(&file);
    return (ok && split(population, style, length, err)) || fa_fail_within(err, "--roster %s", path);
}

void fa_population_clear(fa_population *population)
{
    free(population->names);
    free(population->text);
    *population = (fa_population){0};
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

size_t fa_sort_names(char **names, size_t count)
{
    if (count == 0) {
        return 0;
    }
    qsort(names, count, sizeof *names, compare_names);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        if (strcmp(names[i], names[kept - 1]) != 0) { /* swapped, so that whoever owns them can free all */
            char *repeat = names[kept];
            names[kept++] = names[i];
            names[i] = repeat;
        }
    }
    return kept;
}

bool fa_population_has(const fa_population *population, const char *name)
{
    return bsearch(&name, population->names, population->count, sizeof name, compare_names) != NULL;
}

uint64_t fa_population_bytes(const fa_population *population)
{
    /* Sorting takes a second array of pointers. */
    return population->file_bytes + utf8_room(population->file_bytes) +
           population->lines * (2 * sizeof(char *) + sizeof(fa_ticket));
}

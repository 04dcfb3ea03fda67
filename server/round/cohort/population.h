/* The names that --roster lists: all who can be drawn into a cohort. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

enum {
    FA_MAX_ROSTER_NAMES = 1 << 24,
    FA_MAX_ROSTER_BYTES = 1 << 30,
};

typedef struct {
    char **names; /* sorted, each once */
    size_t count, lines;
    char *text;
    uint64_t file_bytes;
} fa_population;

typedef enum {
    FA_ROSTER_PARSED,   /* with comments and quotes; a line that is unclear is refused */
    FA_ROSTER_VERBATIM, /* each line that is not blank is a name */
} fa_roster_style;

/* Errors name the file and the line. Clear it even if this fails. */
bool fa_population_load(fa_population *population, const char *path, fa_roster_style style, fa_error *err);
void fa_population_clear(fa_population *population);

bool fa_population_has(const fa_population *population, const char *name);
/* The most memory that loading it and drawing from it takes. */
uint64_t fa_population_bytes(const fa_population *population);

/* Sorts names by their bytes, and returns how many are left once repeats are dropped. */
size_t fa_sort_names(char **names, size_t count);

/* The names that --roster lists, from which each round's cohort is drawn. store/roster_file.h loads them. A
 * roster owns its names and never changes, so any thread may read it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    char **names; /* sorted, each once */
    size_t count, lines;
    char *text;
    uint64_t file_bytes;
} fa_roster;

void fa_roster_clear(fa_roster *roster);

bool fa_roster_has(const fa_roster *roster, const char *name);
/* A hash of the names alone, so the file's order and comments do not change it. It is stored. */
uint64_t fa_roster_hash(const fa_roster *roster);

/* Sorts names by their bytes, and returns how many are left once repeats are dropped. */
size_t fa_sort_names(char **names, size_t count);

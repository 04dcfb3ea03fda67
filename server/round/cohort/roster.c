#include "server/round/cohort/roster.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "core/compare.h"

void fa_roster_clear(fa_roster *roster)
{
    free(roster->names);
    free(roster->text);
    *roster = (fa_roster){0};
}

size_t fa_sort_names(char **names, size_t count)
{
    if (count == 0) {
        return 0;
    }
    qsort(names, count, sizeof *names, fa_compare_texts);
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

bool fa_roster_has(const fa_roster *roster, const char *name)
{
    return bsearch(&name, roster->names, roster->count, sizeof name, fa_compare_texts) != NULL;
}

uint64_t fa_roster_hash(const fa_roster *roster)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < roster->count; i++) {
        hash = XXH3_64bits_withSeed(roster->names[i], strlen(roster->names[i]), hash);
    }
    return hash;
}

#include "server/round/cohort/draw.h"

#include <endian.h>
#include <string.h>
#include <xxhash.h>

bool fa_draw_init(fa_draw *draw, const fa_roster *roster, uint64_t seed, fa_error *err)
{
    *draw = (fa_draw){.roster = roster, .seed = seed};
    return !roster || fa_heap_reserve(&draw->rest, roster->count, err);
}

void fa_draw_clear(fa_draw *draw)
{
    fa_heap_clear(&draw->rest);
}

void fa_draw_shuffle(fa_draw *draw, uint64_t round)
{
    if (!draw->roster) {
        return;
    }
    uint64_t words[] = {htole64(draw->seed), htole64(round)};
    draw->round_seed = XXH3_64bits(words, sizeof words);
    draw->rest.count = draw->roster->count;
    for (size_t i = 0; i < draw->rest.count; i++) {
        const char *name = draw->roster->names[i];
        draw->rest.entries[i] = (fa_heap_entry){fa_draw_key(draw, name), name};
    }
    fa_heap_arrange(&draw->rest);
}

const char *fa_draw_next(fa_draw *draw)
{
    return fa_heap_pop(&draw->rest);
}

uint64_t fa_draw_key(const fa_draw *draw, const char *name)
{
    return XXH3_64bits_withSeed(name, strlen(name), draw->round_seed);
}

/* One run of the simulation: the real round machine, journal, fold and recovery, on one thread, with every
 * choice made by the seed. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t starts, kills, power_cuts, faults, commits, checkpoints, versions;
    uint64_t last_roll; /* of the dice: equal only if two runs took the same course */
} world_totals;

/* Adds to the totals. The folder is empty before and after. */
void world_run(uint64_t seed, const char *folder, world_totals *totals);

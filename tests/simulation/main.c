/* simulate SEED          tells one seed's story, step by step
 * simulate FIRST COUNT   runs that many seeds, and stops at the first that breaks a promise */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "story.h"
#include "world.h"

enum {
    REPLAY_EVERY = 20
};

static void run_seed(uint64_t seed, const char *folder, bool told, world_totals *totals)
{
    story_begin(seed, told);
    world_run(seed, folder, totals);
    if (!told && seed % REPLAY_EVERY == 0) {
        world_totals again = {0};
        world_run(seed, folder, &again);
        EXPECT(again.last_roll == totals->last_roll, "the same seed took two courses");
    }
}

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 3) {
        fputs("usage: simulate SEED | simulate FIRST COUNT\n", stderr);
        return 2;
    }
    uint64_t first = strtoull(argv[1], NULL, 10);
    uint64_t count = argc == 3 ? strtoull(argv[2], NULL, 10) : 1;
    char folder[] = "/dev/shm/fedagg-simulation-XXXXXX"; /* it stays, after a failure */
    EXPECT(mkdtemp(folder), "cannot create %s", folder);
    world_totals totals = {0};
    for (uint64_t seed = first; seed < first + count; seed++) {
        run_seed(seed, folder, argc == 2, &totals);
    }
    rmdir(folder);
    printf("%" PRIu64 " seeds passed: %" PRIu64 " starts, %" PRIu64 " kills, %" PRIu64 " power cuts, %" PRIu64
           " faults, %" PRIu64 " commits, %" PRIu64 " checkpoints, %" PRIu64 " versions\n",
           count, totals.starts, totals.kills, totals.power_cuts, totals.faults, totals.commits,
           totals.checkpoints, totals.versions);
    return 0;
}

/* The system, as the store sees it. The linker sends the store's calls here, where they may fail or be the
 * last that the process makes. The clock and the random source are simulated too. */
#pragma once

#include "platter.h"

enum {
    MOST_DESCRIPTORS = 1024
};

typedef struct {
    chance dice;
    platter *disk;
    uint64_t now, entropy;
    node *open_files[MOST_DESCRIPTORS];

    bool watching;                   /* if not, calls are the simulation's own, and go straight through */
    uint64_t disk_odds, memory_odds; /* one call in so many fails; none if 0 */
    uint64_t sync_odds;              /* and besides, one sync in so many */
    uint64_t fuse;                   /* if not 0, the process dies in that file operation from now */
    bool full;                       /* no file can grow */
    bool dead;                       /* nothing that the process does has any effect now */
    uint64_t faults;                 /* so far */
} machine;

/* There is one, since system calls carry no context. */
machine *the_machine(void);

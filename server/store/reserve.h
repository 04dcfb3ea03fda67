/* STATE/fedagg.reserve: a file that only takes up space, so that an admin's command can be recorded on a full
 * disk.
 *
 * Without it, nobody could stop or delete a run to make room. Code that records a command borrows the space
 * just around its writes. Any thread may call these, but they wait for the disk. */
#pragma once

#include <pthread.h>

#include "core/fs.h"

typedef struct {
    pthread_mutex_t lock;
    const char *directory; /* NULL until it is opened, and until then borrowing does nothing */
    size_t borrowers;
    bool is_whole;
} fa_reserve;

void fa_reserve_init(fa_reserve *reserve);
/* It borrows the path. The next return or top-up creates the file, with as much of its size as fits. */
void fa_reserve_open(fa_reserve *reserve, const char *state_dir);

/* The first gives the space to the file system. The second takes back what is left of it. */
void fa_reserve_borrow(fa_reserve *reserve);
void fa_reserve_return(fa_reserve *reserve);

/* Takes the rest of the space, if there was too little before. It is cheap when the file is whole. */
void fa_reserve_top_up(fa_reserve *reserve);

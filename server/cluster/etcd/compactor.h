/* Keeps etcd from filling up. etcd stores every old value of every key until somebody compacts it, and a
 * compaction drops the history of all its users. So the compactor acts only once the database has grown by a
 * limit, and then keeps the newer half of that growth. If something else compacts often enough, it never
 * acts.
 *
 * The caller owns the struct, and calls from one thread that is not the etcd client's. */
#pragma once

#include "server/cluster/etcd/etcd.h"

typedef struct {
    /* The caller sets these two, and zeroes the rest. */
    uint64_t limit;     /* bytes of growth, or 0 to choose by whether etcd is shared */
    const char *family; /* etcd is shared if it has a key that does not start with this */

    bool is_shared;
    uint64_t floor; /* the database's least size since the last compaction */
    struct {
        int64_t revision; /* 0 for none */
        uint64_t size, time;
    } mark; /* where the next compaction will cut */
    int64_t checked_revision;
    uint64_t next_check;
} fa_compactor;

/* Call it often, with the newest revision that the caller has seen. At most once a second it asks etcd for
 * its size, and blocks. A failure is logged, and is tried again later. */
void fa_compactor_tend(fa_compactor *compactor, fa_etcd *etcd, int64_t revision);

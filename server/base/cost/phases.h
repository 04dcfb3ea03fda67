/* The phases that have been seen, as a tree. Each path, such as "Push::Receive", is spelled once, and from
 * then on a request holds only its index. The tree only grows, so finding a phase takes no lock. The meter
 * owns the tree. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/names.h"

enum {
    FA_MAX_PHASES = 64
};

typedef struct fa_phase {
    const char *name;
    struct fa_phase *sibling;
    _Atomic(struct fa_phase *) child;
    uint8_t index;
    fa_name path;
} fa_phase;

typedef struct {
    fa_phase top; /* has no name; its children are the calls */
    fa_phase all[FA_MAX_PHASES];
    _Atomic size_t count;
    pthread_mutex_t growing;
} fa_phases;

/* Finds or adds a child. Gives NULL if the tree is full, or if `parent` is NULL. */
fa_phase *fa_phases_child(fa_phases *phases, fa_phase *parent, const char *name);

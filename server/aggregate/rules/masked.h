/* The rule of a run under --secure-aggregation. Masked updates wait on disk, and their groups become sums
 * once the keys of the masks are known. The caller owns a group, and all that it points to. */
#pragma once

#include "secure/mask.h"

/* A group whose secrets have been recovered and checked. */
typedef struct {
    const char *const *survivors; /* the clients whose updates are in its sum */
    size_t survivor_count;
    double total_weight; /* W, which is that of all the sharers */
    fa_secure_terms terms;
    const fa_mask *masks; /* applying these to the sum of the survivors' words leaves it with no mask */
    size_t mask_count;
} fa_unmasked_group;

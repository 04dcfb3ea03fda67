/* Many small updates, from one thread that does as little as it can for each, so that the server sets the
 * pace. */
#pragma once

#include "fedagg/model.h"

typedef struct {
    const char *server;
    uint64_t round;
    uint64_t first;              /* the number in the name of row 0's client */
    uint64_t connections, depth; /* the second is the pushes under way on each */
    const fa_tensor *rows;    /* row i is the update of client i, for the model's tensor of the same name */
    const fa_tensor *weights; /* one for each row */
} burst_plan;

/* Pushes every row once. Fails unless each gets a receipt. */
bool burst_run(const burst_plan *plan, fa_error *err);

/* The log of --cost-log, which has a line of JSON for each request. The meter owns it. Any thread may add a
 * line, and none waits for the disk. */
#pragma once

#include "core/names.h"
#include "server/base/cost/record.h"

typedef struct fa_cost_log fa_cost_log;

typedef struct {
    uint64_t ended;                      /* nanoseconds since 1970 */
    const char *call, *outcome;          /* borrowed until the log is closed */
    char client[FA_MAX_CLIENT_NAME + 1]; /* or empty */
    uint64_t round;                      /* or 0 */
    fa_record during, after;             /* the call, and then its share of a fold */
} fa_cost_line;

/* Adds to the file, and borrows the phases. */
fa_cost_log *fa_cost_log_open(const char *path, uint64_t limit, const fa_phases *phases, fa_error *err);
/* Writes what is left. Accepts NULL. */
void fa_cost_log_close(fa_cost_log *log);

void fa_cost_log_add(fa_cost_log *log, const fa_cost_line *line);

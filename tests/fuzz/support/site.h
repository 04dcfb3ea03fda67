/* The part of a daemon that takes updates, with no threads or sockets. Its model has a tensor of each awkward
 * kind, with values at the edges of their types; seeds.py has the same list. */
#pragma once

#include "server/aggregate/closing_pass.h"
#include "server/store/state.h"

typedef struct {
    fa_factory *factory;
    fa_schema *schema;
    fa_aggregate aggregate;
    fa_engine *engine;
    fa_closing_pass *closing_pass;
    fa_staging staging; /* its memory is too small for the tensor "wide", which so goes through a file */
    fa_version base;
    fa_state state; /* only a salt, and paths in a temporary folder */
} fuzz_site;

/* `choice` picks the kernels and the type of the sums. A site is made on first use, and lasts until exit. */
fuzz_site *fuzz_site_for(uint8_t choice);

void fuzz_site_fold(fuzz_site *site, fa_staged_update *const *batch, size_t count);

/* Takes the mean of what has been folded, requires it to be finite, and goes back to the first model. */
void fuzz_site_publish(fuzz_site *site);

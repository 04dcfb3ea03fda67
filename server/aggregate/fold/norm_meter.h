/* Measures the L2 norm of an update's whole delta: over the unfrozen floats of the user's model, with what
 * was not sent as zero. The bits depend only on the update and its base. A meter belongs to the thread that
 * runs its team. */
#pragma once

#include "server/aggregate/fold/engine.h"

typedef struct fa_norm_meter fa_norm_meter;

/* It borrows a team whose members have FA_ENGINE_SCRATCH. With `of_controls` it measures the control variates
 * in place of the user's model. */
fa_norm_meter *fa_norm_meter_create(const fa_schema *schema, bool of_controls, fa_team *team, fa_error *err);
void fa_norm_meter_free(fa_norm_meter *meter); /* accepts NULL */

/* Fills `norms` for up to FA_MAX_BATCH updates. A norm is infinite only if f64 cannot hold it. Full weights
 * are measured from the version that they trained on. If it `samples`, it estimates the norms from as little
 * as a 64th of a large tensor. Fails if a file cannot be read. */
bool fa_norm_meter_measure(fa_norm_meter *meter, fa_staged_update *const *batch, size_t count, bool samples,
                           double *norms, fa_error *err);

/* Returns the factor that brings a delta of that norm and weight within `bound`. */
double fa_clipping_scale(const fa_schema *schema, double bound, double norm, double weight);

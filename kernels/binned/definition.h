/* Binned sums from their definition, slowly, for the reference evaluators. It shares no code with the
 * kernels. */
#pragma once

#include "kernels/sample.h"

void fa_binned_define_add(fa_binned *packed, double term);
double fa_binned_define_value(const fa_binned *packed);

/* A `draw` for fa_array_fill. Floats of an awkward plan come from every binade that an update may use, with
 * zeros and ties among them. An FA_BINNED is the sum of two such. */
void fa_binned_draw(fa_sample *sample, fa_dtype dtype, void *element);

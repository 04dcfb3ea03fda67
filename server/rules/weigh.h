/* The terms on which each update counts. */
#pragma once

#include "server/rules/combiner.h"

/* Fails only if a staged file cannot be read. */
bool fa_weigh(fa_combiner *combiner, fa_update *const *batch, size_t count, fa_error *err);

/* A claimed weight, after --max-weight and privacy have had their say. */
double fa_counted_weight(const fa_config *config, double claimed);

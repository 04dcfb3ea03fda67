/* The terms on which each update counts. */
#pragma once

#include "server/rules/combiner.h"

/* Fails only if a staged file cannot be read. */
bool fa_weigh(const fa_combiner *combiner, fa_update *const *batch, size_t count, fa_error *err);

/* The state that one version passes to the next, and the step that uses it: the optimiser's moments, and the
 * rounding remainders of tensors that are f16 or bf16, or that move by a quantised delta. It belongs to the
 * fold worker. For an f32 model with the default options it holds nothing and does nothing. */
#pragma once

#include "server/aggregate/fold/engine.h"
#include "server/aggregate/optimizer/methods.h"
#include "server/store/optimizer_state.h"

typedef struct fa_optimizer fa_optimizer;

/* Loads the state as of `version`, whose values the schema has. It changes no file. */
fa_optimizer *fa_optimizer_open(const fa_optimizer_options *options, const fa_state *state,
                                const fa_schema *schema, uint64_t version, fa_error *err);
void fa_optimizer_free(fa_optimizer *optimizer); /* accepts NULL */

/* Replaces the state with that of `version`, whose values lie as the schema's do. After a failure the state
 * is of no use. */
bool fa_optimizer_restore(fa_optimizer *optimizer, uint64_t version, const char *values, fa_error *err);
/* Says how many steps are behind that version. Without a rollback the two numbers are the same. */
void fa_optimizer_count_from(fa_optimizer *optimizer, uint64_t version, uint64_t steps);

/* Whether the optimiser steps that tensor, and whether it has any state for it: moments or remainders. */
bool fa_optimizer_steps_tensor(const fa_optimizer *optimizer, size_t tensor);
bool fa_optimizer_has_state(const fa_optimizer *optimizer, size_t tensor);

/* Gets ready for the step that makes `version`. */
void fa_optimizer_begin_step(fa_optimizer *optimizer, uint64_t version);
/* Takes the place of the Mean op, for a piece of a tensor that has state. The piece begins at element
 * `first`. Several threads may call this at once, on different pieces. Returns the largest new magnitude. */
double fa_optimizer_apply(const fa_optimizer *optimizer, size_t tensor, uint64_t first,
                          const fa_mean_args *piece, void *workspace);

/* Takes the place of that for a whole tensor which the round leaves as it is. */
void fa_optimizer_skip(const fa_optimizer *optimizer, size_t tensor);
/* Returns the delta (model/delta.h) that the step has made, or NULL if the run makes none. */
const char *fa_optimizer_delta(const fa_optimizer *optimizer);

/* Call this after the step, and before that version's own file is written. After a failure, call it again. */
bool fa_optimizer_save(const fa_optimizer *optimizer, uint64_t version, fa_error *err);

/* Returns the sizes that each version's state must have, with no data. Its optimiser is NULL if there is no
 * state. */
fa_optimizer_state fa_optimizer_describe(const fa_optimizer_options *options, const fa_schema *schema);

/* Returns all the memory that an optimiser takes. */
uint64_t fa_optimizer_bytes(const fa_optimizer_options *options, const fa_schema *schema);

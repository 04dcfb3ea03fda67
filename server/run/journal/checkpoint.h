/* A checkpoint stores the sums of the open round, up to a mark, in one file. The fold worker saves it, and
 * the thread that loads the run reads it. */
#pragma once

#include "server/aggregate/fold/aggregate.h"
#include "server/run/journal/journal.h"

/* The most disk that a checkpoint takes, with a margin for the ledger and for whole blocks. */
uint64_t fa_checkpoint_bytes(const fa_schema *schema);

bool fa_checkpoint_save(const fa_state *state, const fa_aggregate *aggregate, const fa_mark *mark,
                        fa_error *err);

/* Loads the checkpoint of mark->round into an empty aggregate. If there is none, the mark is the round's
 * start. */
bool fa_checkpoint_load(const fa_state *state, fa_aggregate *aggregate, fa_mark *mark, fa_error *err);

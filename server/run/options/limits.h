/* What a run with given options needs of the disk, and whether it fits within the limits of the process. A
 * refusal has the code FA_LIMIT_EXCEEDED. These functions read no values, and any thread may call them. */
#pragma once

#include "server/model/roles.h"
#include "server/run/options/options.h"

/* Checks memory, file sizes and open files for a new run of that model. */
bool fa_limits_check(const fa_run_options *config, const fa_schema *schema, fa_error *err);

/* The same for a run that has begun. The needs are upper bounds, and a run in a lenient directory may have
 * done well within less, so it gets a warning, unless --memory-limit was given. */
bool fa_limits_check_stored(const fa_run_options *config, const fa_schema *schema, fa_run_moment moment,
                            fa_error *err);

/* The same for a model of which only the header has come, so that it is refused before its values are sent.
 * It leaves out control variates, which depend on the values, so the run must still be checked when it
 * begins. */
bool fa_limits_check_header(const fa_run_options *config, const fa_roles *roles, fa_error *err);

/* The disk that a round takes under a rule that keeps all its updates, and 0 under any other rule. */
uint64_t fa_buffered_round_bytes(const fa_run_options *config, const fa_schema *schema);

/* The disk for the dense updates of a round, or for as many as are kept until a checkpoint. A run whose sums
 * are paged is given that much, since it pays dearly for each early checkpoint. */
uint64_t fa_paged_round_bytes(const fa_run_options *config, const fa_schema *schema);

/* Fails with FA_LIMIT_EXCEEDED if the rule keeps a round's updates on disk, and they might not fit. */
bool fa_limits_check_disk(const fa_run_options *config, const fa_schema *schema, uint64_t budget,
                          uint64_t free, fa_error *err);

/* How much a round's journal grows before a checkpoint replaces it. */
uint64_t fa_journal_size_limit(const fa_schema *schema);

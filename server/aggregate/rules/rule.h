/* Aggregation rules. A rule is its own file, and a row in table.c.
 *
 * Every rule leaves its result in the aggregate, as sums and totals whose mean it is. That is why any rule
 * combines with any optimiser. A rule either has each update folded as it comes, on terms that it sets, or
 * has them all shelved and reads them when the round closes. */
#pragma once

#include "server/aggregate/options.h"
#include "server/ingest/update.h"
#include "server/round/tally.h"

typedef struct fa_combiner fa_combiner;

/* All of the functions are optional. */
typedef struct {
    bool is_robust;       /* it withstands bad updates, so it believes no claimed weight or metric */
    bool buffers_updates; /* its updates wait on disk for the close */
    bool needs_whole;     /* each update has every unfrozen tensor, dense or in blocks */
    bool reproducible;    /* it can keep the promise of --reproducible */
    bool takes_stale;     /* it makes sense under --mode async */
    bool takes_sums;      /* it needs nothing of an update that a relay's partial sum has lost */
    bool extrapolates;    /* a parameter can end outside the range of the values that clients sent */
    bool has_controls;    /* the model gets a control variate for each parameter */

    /* At start. The counts of clients are 0 for a plan that was given none. */
    bool (*check_options)(const fa_aggregate_options *options, fa_error *err);
    /* Its own memory, at most. */
    uint64_t (*memory)(const fa_aggregate_options *options, const fa_schema *schema);
    /* The disk that it needs beside the round's updates, at most. */
    uint64_t (*disk)(const fa_schema *schema);
    /* On an event loop: may refuse an update from its header. Abstentions are not shown. */
    bool (*admit)(const fa_staged_update *update, fa_error *err);
    /* On the fold worker: changes the update's terms, after --max-weight and --clip-norm have. */
    void (*weigh)(const fa_aggregate_options *options, fa_staged_update *update);
    /* On the fold worker: sees each claim of the round once, also those that a start finds in a checkpoint.
     */
    void (*count)(fa_combiner *combiner, const fa_update_meta *meta);
    /* On the fold worker, once the round has closed. If it fails it is called again, and must start afresh.
     */
    bool (*close)(fa_combiner *combiner, const fa_tally *tally, fa_error *err);
} fa_rule;

extern const fa_registry fa_rules;

/* The configured rule, whose name the options table has checked. */
const fa_rule *fa_rule_of(const fa_aggregate_options *options);

/* What the options mean for the run's tensors. It borrows their patterns. */
fa_schema_rules fa_rules_for_schema(const fa_aggregate_options *options, const fa_factory *factory);

/* Why these options cannot honour a relay's partial sum, or NULL if they can. */
const char *fa_rules_refuse_sums(const fa_aggregate_options *options);

/* Whether the rule can use an update with this header. */
bool fa_rule_admit(const fa_aggregate_options *options, const fa_staged_update *update,
                   const fa_entry **at_fault, fa_error *err);

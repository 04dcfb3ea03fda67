/* The interface of an aggregation rule. A rule is its own file, which defines an fa_rule, and a row in
 * table.c.
 *
 * Every rule leaves its result in the aggregate, as sums and totals whose mean it is. That is why any rule
 * combines with any optimiser. A rule either has each update folded as it comes, on terms that it sets, or
 * has them all buffered on disk and reads them when the round closes. Code outside this folder asks a rule
 * for its properties, and never for its name. */
#pragma once

#include "server/aggregate/fold/engine.h"
#include "server/aggregate/options/options.h"
#include "server/aggregate/rules/update_buffer.h"
#include "server/round/tally.h"

struct Fedagg__V1__RoundSummary;

/* What a rule works on in one run. The rule owns `state`, and borrows the rest. */
typedef struct {
    const fa_aggregate_options *options;
    const fa_schema *schema; /* its values are the model that the round trained on */
    fa_aggregate *aggregate;
    fa_engine *engine;
    fa_update_buffer *update_buffer; /* empty unless the rule buffers updates */
    const fa_tally *tally;           /* set only for `finish` */
    void *state;
} fa_rule_context;

/* All of the functions are optional. */
typedef struct {
    bool is_robust;             /* it withstands bad updates, so it trusts no client's weight or metric */
    bool buffers_updates;       /* its updates wait on disk until the round closes */
    bool is_external;           /* an admin reads the buffered updates, and sends the round's result */
    bool is_masked;             /* it sees only masked updates, and learns only their groups' sums */
    bool needs_whole;           /* each update has every unfrozen tensor, dense or in blocks */
    bool reproducible;          /* it can keep the promise of --reproducible */
    bool takes_stale;           /* it makes sense under --mode async */
    bool takes_sums;            /* it needs nothing of an update that a relay's partial sum has lost */
    bool takes_noise;           /* the noise of --dp-noise covers one client's share of its result */
    bool extrapolates;          /* a parameter can end outside the range of the values that clients sent */
    bool has_controls;          /* the model gets a control variate for each parameter */
    const char *own_options[3]; /* those that only some rules use, such as "byzantine", and then NULL */

    /* Any thread may call these, also before there is a run. The counts of clients are 0 for a plan that was
     * given none. */
    bool (*check_options)(const fa_aggregate_options *options, fa_error *err);
    bool (*check_model)(const fa_schema *schema, fa_error *err);
    /* Fails if the rule cannot close a round of that size. Like `memory`, it may get only a sketch of the
     * schema: each entry's tensor, and whether it is frozen. */
    bool (*check_round_size)(const fa_aggregate_options *options, const fa_schema *schema, fa_error *err);
    /* These return the most that the rule needs of memory, of address space that it maps and never touches,
     * and of disk beside the round's updates. */
    uint64_t (*memory)(const fa_aggregate_options *options, const fa_schema *schema);
    uint64_t (*address_space)(const fa_aggregate_options *options);
    uint64_t (*disk)(const fa_schema *schema);
    /* Returns the size of an update, if that is not the size of the model. */
    uint64_t (*update_bytes)(const fa_schema *schema);

    /* Decides how an update's shapes match the model's. It returns whether an update may send less of this
     * tensor than the model has, and along which axis. Without it every shape must be the model's. Only a
     * rule that buffers updates is asked. Such a tensor is the rule's alone: it must come as dense values,
     * and is never folded, measured or given a rounding remainder. */
    bool (*may_be_shorter)(const fa_tensor *model, uint8_t *axis);

    /* An event loop calls this, so that the rule can refuse an update from its header. It sees no abstention.
     */
    bool (*admit)(const fa_staged_update *update, const fa_entry **at_fault, fa_error *err);

    /* The rest are called by the one thread that has the combiner. `open` sets the context's `state`, and
     * `close` frees it, or is given NULL. `begin_round` forgets all that has been counted. */
    bool (*open)(fa_rule_context *context, fa_error *err);
    void (*close)(void *state);
    void (*begin_round)(void *state);
    /* Sees each of the round's updates once, even one that a checkpoint or another replica has folded, but no
     * abstention. `weight` is what the update counts for. */
    void (*count)(void *state, const fa_update_meta *meta, double weight);
    /* Changes the terms of a batch of updates, after --max-weight and --clip-norm have. The terms of an
     * abstention have no effect. It may fail only if a staged file cannot be read. */
    bool (*weigh)(const fa_rule_context *context, fa_staged_update *const *batch, size_t count,
                  fa_error *err);
    /* Completes the aggregate once the round has closed. If it fails it is called again, and must start
     * afresh. */
    bool (*finish)(const fa_rule_context *context, fa_error *err);
    /* Adds the rule's own figures to the summary of the round that it has finished. */
    void (*describe_round)(const void *state, struct Fedagg__V1__RoundSummary *summary);
} fa_rule;

extern const fa_registry fa_rules;

/* Returns the configured rule, whose name the options table has checked. Under --secure-aggregation, the
 * masked rule stands in for one that needs only sums. */
const fa_rule *fa_rule_of(const fa_aggregate_options *options);

/* Returns the option that chose that rule, as in "--aggregator median". */
fa_name fa_rule_option(const fa_aggregate_options *options);

/* Returns the size of a dense update with every tensor. */
uint64_t fa_rule_update_bytes(const fa_aggregate_options *options, const fa_schema *schema);

/* Whether the option with this name is among the rule's own. */
bool fa_rule_uses_option(const fa_rule *rule, const char *option);

/* Returns what the options mean for the run's tensors. It borrows their patterns. */
fa_schema_rules fa_rules_for_schema(const fa_aggregate_options *options, const fa_factory *factory);

/* Whether the rule can close a full round of that model. */
bool fa_rule_check_round_size(const fa_aggregate_options *options, const fa_schema *schema, fa_error *err);

/* Returns why these options cannot honour a relay's partial sum, or NULL if they can. */
const char *fa_rules_refuse_sums(const fa_aggregate_options *options);

/* Whether the rule can use an update with this header. */
bool fa_rule_admit(const fa_aggregate_options *options, const fa_staged_update *update,
                   const fa_entry **at_fault, fa_error *err);

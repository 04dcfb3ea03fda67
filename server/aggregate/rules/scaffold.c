/* SCAFFOLD (Karimireddy et al. 2020). The server's control variate is part of the model, and must stay the
 * mean of the whole population's own. So it moves by the plain sum of their changes over the population,
 * whatever the updates' weights. --clip-norm bounds each change by its own norm, and a client that
 * applies the same bound to its own variate keeps the mean right. */
#include <inttypes.h>

#include "core/checked.h"
#include "server/aggregate/fold/norm_meter.h"
#include "server/aggregate/rules/rule.h"

static bool check_options(const fa_aggregate_options *options, fa_error *err)
{
    return options->population == 0 || options->population >= options->clients_per_round ||
           fa_fail(
               err, FA_INVALID,
               "--population counts all of the clients, so it cannot be below --clients-per-round, %" PRIu64,
               options->clients_per_round);
}

/* A client that forgot its part would otherwise turn the run into FedAvg, unnoticed. */
static bool admit(const fa_staged_update *update, const fa_entry **at_fault, fa_error *err)
{
    (void)at_fault;
    bool has[FA_PURPOSES] = {0};
    for (size_t i = 0; i < update->part_count; i++) {
        has[update->parts[i].entry->purpose] |= !update->parts[i].entry->frozen;
    }
    return has[FA_CONTROL] || !has[FA_PARAMETER] ||
           fa_fail(err, FA_INCOMPLETE,
                   "scaffold needs control variates, as tensors named '" FA_CONTROL_PREFIX
                   "NAME', and the update has none; in Python, train and push with fedagg.Scaffold(task)");
}

/* The rule's state is a norm meter for the control variates, if they are clipped. */
static bool open_state(fa_rule_context *rule, fa_error *err)
{
    if (rule->options->clip_norm == 0) {
        return true;
    }
    rule->state = fa_norm_meter_create(rule->schema, true, fa_engine_team(rule->engine), err);
    return rule->state != NULL;
}

static void close_state(void *state)
{
    fa_norm_meter_free(state);
}

static bool weigh(const fa_rule_context *rule, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    double norms[FA_MAX_BATCH] = {0};
    if (rule->state && !fa_norm_meter_measure(rule->state, batch, count, false, norms, err)) {
        return false;
    }
    for (size_t k = 0; k < count; k++) {
        batch[k]->terms[FA_CONTROL] =
            (fa_term){1, fa_clipping_scale(rule->schema, rule->options->clip_norm, norms[k], 1)};
    }
    return true;
}

static bool finish_round(const fa_rule_context *rule, fa_error *err)
{
    (void)err;
    double population = (double)fa_max(fa_population_of(rule->options), rule->tally->accepted);
    for (size_t i = 0; i < rule->schema->count; i++) {
        fa_totals *totals = &rule->aggregate->tensors[i].totals;
        if (rule->schema->entries[i].purpose == FA_CONTROL && totals->count > 0) {
            fa_totals_divide_by(totals, population);
        }
    }
    return true;
}

const fa_rule fa_rule_scaffold = {.has_controls = true,
                                  .reproducible = true,
                                  .extrapolates = true,
                                  .own_options = {"population"},
                                  .check_options = check_options,
                                  .admit = admit,
                                  .open = open_state,
                                  .close = close_state,
                                  .weigh = weigh,
                                  .finish = finish_round};

/* SCAFFOLD (Karimireddy et al. 2020). The server's control variate is part of the model, and must stay the
 * mean of the whole population's own. So it moves by the plain sum of their changes over the population,
 * whatever the updates' weights. --clip-norm bounds each change by its own norm, and a client that
 * applies the same bound to its own variate keeps the mean right. */
#include <inttypes.h>

#include "core/checked.h"
#include "server/aggregate/combiner.h"
#include "server/aggregate/rules/drift.h"

static bool check_options(const fa_aggregate_options *options, fa_error *err)
{
    return options->population == 0 || options->population >= options->clients_per_round ||
           fa_fail(
               err, FA_INVALID,
               "--population counts all of the clients, so it cannot be below --clients-per-round, %" PRIu64,
               options->clients_per_round);
}

/* A client that forgot its part would otherwise turn the run into FedAvg, unnoticed. */
static bool admit(const fa_staged_update *update, fa_error *err)
{
    bool has[FA_PURPOSES] = {0};
    for (size_t i = 0; i < update->part_count; i++) {
        has[update->parts[i].entry->purpose] |= !update->parts[i].entry->frozen;
    }
    return has[FA_CONTROL] || !has[FA_PARAMETER] ||
           fa_fail(err, FA_INCOMPLETE,
                   "scaffold needs control variates, as tensors named '" FA_CONTROL_PREFIX
                   "NAME', and the update has none; in Python, train and push with fedagg.Scaffold(task)");
}

static void weigh(const fa_aggregate_options *options, fa_staged_update *update)
{
    (void)options;
    update->terms[FA_CONTROL] = (fa_term){1, 1};
}

uint64_t fa_scaffold_population(const fa_aggregate_options *options)
{
    return options->population > 0 ? options->population : options->known_clients;
}

static bool close_round(fa_combiner *combiner, const fa_tally *tally, fa_error *err)
{
    (void)err;
    double population = (double)fa_max(fa_scaffold_population(combiner->options), tally->accepted);
    for (size_t i = 0; i < combiner->schema->count; i++) {
        fa_totals *totals = &combiner->aggregate.tensors[i].totals;
        if (combiner->schema->entries[i].purpose == FA_CONTROL && totals->count > 0) {
            fa_totals_divide_by(totals, population);
        }
    }
    return true;
}

const fa_rule fa_rule_scaffold = {.has_controls = true,
                                  .reproducible = true,
                                  .extrapolates = true,
                                  .check_options = check_options,
                                  .admit = admit,
                                  .weigh = weigh,
                                  .close = close_round};

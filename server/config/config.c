/* What follows from the daemon's options once all have been read. */
#include "server/config/config.h"

#include <inttypes.h>

#include "rpc/address.h"
#include "server/config/machine.h"
#include "server/rules/rule.h"

#define DEFAULT_MEMORY_BUDGET (512 * FA_MIB)

enum {
    MOST_DEFAULT_THREADS = 8
};

static void fill_implied(fa_config *config)
{
    fa_limits limits = fa_machine_limits();
    config->cohort.on |= config->cohort.roster != NULL;
    if (config->min_clients == 0) {
        config->min_clients = config->clients_per_round;
    }
    if (config->threads == 0) {
        config->threads = fa_min(limits.cpus, MOST_DEFAULT_THREADS);
    }
    if (config->memory_budget == 0) {
        config->memory_budget =
            fa_max(fa_min(DEFAULT_MEMORY_BUDGET, limits.memory_bytes / 4), FA_LEAST_BUDGET);
    }
}

bool fa_config_finish_plan(void *settings, fa_error *err)
{
    fa_config *config = settings;
    fill_implied(config);
    if (config->clients_per_round > 0 && config->min_clients > config->clients_per_round) {
        return fa_fail(err, FA_INVALID,
                       "--min-clients (%" PRIu64 ") cannot be more than --clients-per-round (%" PRIu64
                       "), at which a round closes",
                       config->min_clients, config->clients_per_round);
    }
    return fa_rules_check_options(config, err);
}

static bool check_address(const char *option, const char *address, bool insecure, fa_error *err)
{
    bool loopback;
    if (!fa_address_is_loopback(address, &loopback, err)) {
        return fa_fail_within(err, "--%s", option);
    }
    if (!loopback && !insecure) {
        return fa_fail(err, FA_INVALID,
                       "--%s %s can be reached from other machines, with no encryption or authentication; "
                       "add --insecure if you trust everyone on that network",
                       option, address);
    }
    return true;
}

bool fa_config_finish_serve(void *settings, fa_error *err)
{
    const fa_config *config = settings;
    if (config->stop_after_stalled > 0 && !*config->keep_best.metric) {
        return fa_fail(err, FA_INVALID, "--stop-after-stalled needs --keep-best, to say which metric");
    }
    if (config->exit_when_done && config->rounds == 0 && config->stop_after_stalled == 0 &&
        config->privacy.noise == 0) {
        return fa_fail(err, FA_INVALID, "--exit-when-done needs --rounds: a run with no end is never done");
    }
    return fa_config_finish_plan(settings, err) &&
           check_address("listen", config->listen, config->insecure, err) &&
           (!config->http || check_address("http", config->http, config->insecure, err));
}

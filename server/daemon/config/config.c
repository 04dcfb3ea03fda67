/* What follows from the daemon's options once all have been read. */
#include "server/daemon/config/config.h"

#include <string.h>

#include "rpc/address.h"
#include "server/daemon/config/shares.h"

bool fa_config_has(const fa_config *config, const char *option)
{
    fa_option_cursor at;
    return fa_options_find(&fa_serve_syntax, option, &at) && config->file.given[at.number - 1];
}

bool fa_is_run_option(const fa_option *option)
{
    const char *takes = option->placeholder ? option->placeholder : "";
    return option->scope != FA_SCOPE_LOCAL && strcmp(takes, "FILE") != 0 && strcmp(takes, "DIR") != 0;
}

static void fill_implied(fa_config *config)
{
    config->run.keeps_activity = config->http != NULL;
    config->run.remembered.is_partial = config->cluster.endpoints != NULL;
    if (fa_has_parent(&config->upstream)) {
        config->run.aggregate.optimizer.drops_remainders = true;
        config->run.inherited = &fa_relay_inherited;
    }
    fa_shares_fill(config);
}

bool fa_config_finish_plan(void *settings, fa_error *err)
{
    fa_config *config = settings;
    fill_implied(config);
    const fa_conflict with_cluster = {config->cluster.endpoints != NULL, "--cluster",
                                      "a relay's sum is made on one machine"};
    return (!fa_has_parent(&config->upstream) || (fa_relay_check_conflicts(&config->run, err) &&
                                                  fa_conflicts_check("--upstream", &with_cluster, 1, err))) &&
           (!config->cluster.endpoints || fa_cluster_check_conflicts(&config->run, err)) &&
           fa_run_options_finish(&config->run, err);
}

static bool check_access(const fa_access_options *access, fa_error *err)
{
    if (!access->tls_cert != !access->tls_key) {
        return fa_fail(err, FA_INVALID, "--tls-cert and --tls-key go together");
    }
    if (access->client_ca && !access->tls_cert) {
        return fa_fail(err, FA_INVALID,
                       "--client-ca needs --tls-cert: clients show certificates only in TLS");
    }
    if (access->relays.count > 0 && (!access->client_ca || access->identities)) {
        return fa_fail(err, FA_INVALID,
                       "--allow-relay is for --client-ca without --identities; with --identities, use "
                       "`fedagg enroll NAME --relay`");
    }
    return !access->behind_ingress || access->identities ||
           fa_fail(err, FA_INVALID, "--behind-ingress needs --identities, to know callers by their tokens");
}

/* What the daemon lacks to face a network, and the remedy; or NULL. */
static const char *exposure(const fa_access_options *access)
{
    if (fa_access_is_guarded(access)) {
        return access->tls_cert || access->behind_ingress
                   ? NULL
                   : "encryption; add --tls-cert and --tls-key, or --behind-ingress if an ingress ends TLS";
    }
    return access->tls_cert ? "authentication; add --identities or --client-ca"
                            : "encryption or authentication; `fedagg init` sets up both";
}

static bool check_address(const char *option, const char *address, const fa_config *config, fa_error *err)
{
    bool loopback;
    if (!fa_address_is_loopback(address, &loopback, err)) {
        return fa_fail_within(err, "--%s", option);
    }
    const char *lack = exposure(&config->access);
    return loopback || config->insecure || !lack ||
           fa_fail(err, FA_INVALID,
                   "--%s %s can be reached from other machines, with no %s; "
                   "or add --insecure if you trust everyone on that network",
                   option, address, lack);
}

bool fa_config_finish_serve(void *settings, fa_error *err)
{
    const fa_config *config = settings;
    if (config->run.stop_after_stalled > 0 && !*config->run.keep_best.metric) {
        return fa_fail(err, FA_INVALID, "--stop-after-stalled needs --keep-best, to say which metric");
    }
    if (config->run.exit_when_done && config->run.rounds == 0 && config->run.stop_after_stalled == 0 &&
        config->run.aggregate.privacy.noise == 0 && !fa_has_parent(&config->upstream)) {
        return fa_fail(err, FA_INVALID, "--exit-when-done needs --rounds: a run with no end is never done");
    }
    return fa_config_finish_plan(settings, err) && check_access(&config->access, err) &&
           fa_cluster_check_options(&config->cluster, err) &&
           fa_relay_check_options(&config->upstream, err) &&
           check_address("listen", config->listen, config, err) &&
           (!config->http || check_address("http", config->http, config, err));
}

/* What follows from the daemon's options once all have been read. */
#include "server/daemon/config/config.h"

#include <inttypes.h>
#include <string.h>

#include "rpc/address.h"
#include "server/base/machine.h"
#include "server/cluster/conflicts.h"
#include "server/daemon/resources.h"
#include "server/relay/conflicts.h"
#include "server/run/options/conflicts.h"

#define DEFAULT_MEMORY_BUDGET (512 * FA_MIB)

enum {
    MOST_DEFAULT_THREADS = 8,
    LONGEST_CLUSTER_NAME = 63,
};

bool fa_config_has(const fa_config *config, const char *option)
{
    fa_option_cursor at;
    return fa_options_find(&fa_serve_syntax, option, &at) && config->file.given[at.number - 1];
}

static bool check_resources(const void *daemon, const fa_run_options *options, const fa_schema *schema,
                            fa_error *err)
{
    fa_config config = *(const fa_config *)daemon;
    config.run = *options;
    return fa_resources_check(&config, schema, err);
}

static void fill_implied(fa_config *config)
{
    fa_limits limits = fa_machine_limits();
    config->run.keeps_activity = config->http != NULL;
    if (fa_has_parent(&config->upstream)) {
        config->run.aggregate.optimizer.drops_remainders = true;
        config->run.inherited = &fa_relay_inherited;
    }
    if (!config->run.daemon.context) { /* a copy goes on pointing to the daemon's own configuration */
        config->run.daemon = (fa_daemon_hooks){check_resources, fa_config_apply_for_run, config};
    }
    if (config->run.aggregate.threads == 0) {
        config->run.aggregate.threads = fa_min(limits.cpus, MOST_DEFAULT_THREADS);
    }
    if (config->run.memory_budget == 0) {
        config->run.memory_budget =
            fa_max(fa_min(DEFAULT_MEMORY_BUDGET, limits.memory_bytes / 4), FA_LEAST_BUDGET);
    }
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

static bool check_upstream(const fa_upstream_options *upstream, fa_error *err)
{
    if (!fa_has_parent(upstream)) {
        return !(upstream->name || upstream->ca) ||
               fa_fail(err, FA_INVALID, "--upstream-name and --upstream-ca need --upstream");
    }
    if (upstream->address && !fa_address_check(upstream->address, err)) {
        return fa_fail_within(err, "--upstream");
    }
    return upstream->credentials || upstream->name ||
           fa_fail(err, FA_INVALID,
                   "--upstream needs --upstream-credentials or --upstream-name: a relay is a client of its "
                   "parent, and a client is its name");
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

static bool check_cluster(const fa_cluster_options *cluster, fa_error *err)
{
    if (!cluster->endpoints) {
        return !(cluster->advertise || cluster->etcd_ca || cluster->etcd_cert || cluster->etcd_key ||
                 cluster->etcd_user || cluster->etcd_password_file) ||
               fa_fail(err, FA_INVALID, "--advertise and the --etcd options need --cluster");
    }
    size_t length =
        strspn(cluster->name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    if (cluster->name[length] || length > LONGEST_CLUSTER_NAME) {
        return fa_fail(err, FA_INVALID,
                       "--cluster-name is up to %d letters, digits, dots, dashes and underscores",
                       LONGEST_CLUSTER_NAME);
    }
    if (!cluster->etcd_cert != !cluster->etcd_key) {
        return fa_fail(err, FA_INVALID, "--etcd-cert and --etcd-key go together");
    }
    if (cluster->etcd_user && strchr(cluster->etcd_user, ':') && !cluster->etcd_password_file) {
        return fa_fail(err, FA_INVALID,
                       "--etcd-user takes only the name; put the password in --etcd-password-file");
    }
    if (!cluster->etcd_user != !cluster->etcd_password_file) {
        return fa_fail(err, FA_INVALID, "--etcd-user and --etcd-password-file go together");
    }
    return !cluster->advertise || fa_address_check(cluster->advertise, err) ||
           fa_fail_within(err, "--advertise");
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
           check_cluster(&config->cluster, err) && check_upstream(&config->upstream, err) &&
           check_address("listen", config->listen, config, err) &&
           (!config->http || check_address("http", config->http, config, err));
}

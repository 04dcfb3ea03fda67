#include "server/cluster/options.h"

#include <string.h>

#include "rpc/address.h"
#include "server/aggregate/rules/rule.h"
#include "server/run/options/options.h"

enum {
    LONGEST_CLUSTER_NAME = 63
};

bool fa_cluster_check_options(const fa_cluster_options *cluster, fa_error *err)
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

bool fa_cluster_check_conflicts(const fa_run_options *config, fa_error *err)
{
    fa_name rule = fa_name_of("--aggregator %s", config->aggregate.aggregator);
    const fa_conflict rows[] = {
        {config->aggregate.secure.on, "--secure-aggregation",
         "one daemon must see all of a group's messages"},
        {fa_rule_of(&config->aggregate)->buffers_updates, rule.text,
         "that rule needs every update in one place, and replicas exchange only sums"},
        {config->aggregate.mode == FA_MODE_ASYNC, "--mode async",
         "replicas agree on one round at a time, and keep no older bases"},
        {config->aggregate.privacy.noise > 0, "--dp-noise",
         "the budget is charged to one daemon's disk, so a new leader could spend it again"},
        {config->stop_after_stalled > 0, "--stop-after-stalled",
         "no replica can tell in time whether another has begun the next round"},
    };
    return fa_conflicts_check("--cluster", rows, FA_COUNT(rows), err);
}

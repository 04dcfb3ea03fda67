#include "server/cluster/shared_roster.h"

#include <inttypes.h>
#include <string.h>

#include "core/clock.h"
#include "server/cluster/internal.h"

#define REREAD_INTERVAL FA_SECOND
#define ADVICE "; give every replica a copy of the same roster"

static Fedagg__Cluster__Roster fingerprint_of(const fa_roster *roster)
{
    Fedagg__Cluster__Roster fingerprint = FEDAGG__CLUSTER__ROSTER__INIT;
    fingerprint.names = roster->count;
    fingerprint.hash = fa_roster_hash(roster);
    return fingerprint;
}

/* NULL stands for no roster. */
static bool matches(const Fedagg__Cluster__Roster *a, const Fedagg__Cluster__Roster *b)
{
    return (a ? a->names : 0) == (b ? b->names : 0) && (a ? a->hash : 0) == (b ? b->hash : 0);
}

static bool fail_different(const char *path, const Fedagg__Cluster__Roster *own,
                           const Fedagg__Cluster__Roster *clusters, fa_error *err)
{
    return fa_fail(err, FA_INVALID,
                   "--roster %s does not have the cluster's names (it has %" PRIu64
                   ", and the cluster has %" PRIu64 ")" ADVICE,
                   path, own->names, clusters->names);
}

void fa_shared_roster_init(fa_cluster *self)
{
    self->shared.started_roster = self->shared.loaded_roster = fingerprint_of(&self->slot->roster);
}

/* Like an option, the names change only if they differ from those of this replica's last start. */
bool fa_shared_roster_choose(const fa_cluster *self, const Fedagg__Cluster__Given *before,
                             fa_option_change *change, fa_error *err)
{
    const char *path = self->slot->config->cohort.roster;
    const char *chosen_path = change->config.cohort.roster;
    Fedagg__Cluster__Roster *own = (Fedagg__Cluster__Roster *)&self->shared.started_roster;
    Fedagg__Cluster__Roster *clusters = self->view.round ? self->view.round->rules->roster : NULL;
    bool is_new = path && !matches(own, before ? before->roster : NULL);
    bool is_meant =
        path && chosen_path &&
        (strcmp(path, chosen_path) == 0 || json_object_get(self->slot->config->remembered.given, "roster"));
    if (is_meant && !before && clusters && !matches(own, clusters)) {
        return fail_different(path, own, clusters, err);
    }
    change->given.roster = path ? own : NULL;
    change->rules.roster = !chosen_path ? NULL : is_meant && (is_new || !clusters) ? own : clusters;
    change->is_new |= is_new;
    const Fedagg__Cluster__Roster *chosen = change->rules.roster;
    return !chosen || chosen->names >= change->config.aggregate.min_clients ||
           fa_fail(err, FA_INVALID, "a round could never close, since --roster has only %" PRIu64 " names",
                   chosen->names);
}

bool fa_shared_lacks_roster(const fa_cluster *self)
{
    const Fedagg__Cluster__Roster *wanted = self->view.round->rules->roster;
    return wanted && !matches(wanted, &self->shared.loaded_roster);
}

static bool read_file(fa_cluster *self, const fa_run_options *options, fa_error *err)
{
    const Fedagg__Cluster__Roster *wanted = self->view.round->rules->roster;
    fa_roster roster = {0};
    bool ok =
        fa_slot_read_roster(options, &roster, err) || fa_fail(err, err->code, "%s" ADVICE, err->message);
    Fedagg__Cluster__Roster found = fingerprint_of(&roster);
    if (!ok || !(matches(&found, wanted) || fail_different(options->cohort.roster, &found, wanted, err))) {
        fa_roster_clear(&roster);
        return false;
    }
    fa_roster_clear(&self->slot->roster);
    self->slot->roster = roster;
    self->shared.loaded_roster = found;
    return true;
}

bool fa_shared_roster_load(fa_cluster *self, const fa_run_options *options, fa_error *err)
{
    fa_shared_options *shared = &self->shared;
    const fa_run_options *own = self->slot->config;
    if (!options->cohort.roster || !fa_shared_lacks_roster(self)) {
        return true;
    }
    if (fa_now() >= shared->reread_at) {
        fa_error ignored;
        if (read_file(self, options, &shared->roster_error) ||
            (own->cohort.roster && strcmp(own->cohort.roster, options->cohort.roster) != 0 &&
             read_file(self, own, &ignored))) {
            return true;
        }
        shared->reread_at = fa_now() + REREAD_INTERVAL;
    }
    *err = shared->roster_error;
    return !self->has_served && fa_cluster_worker_give_up(self, err);
}

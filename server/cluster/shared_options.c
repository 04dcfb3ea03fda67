/* A start changes only those options that it is given with another value than that replica was given before.
 * Otherwise a replica that restarts after a crash would undo a later change. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "rpc/message.h"
#include "server/base/options/units.h"
#include "server/cluster/internal.h"
#include "server/run/options/remembered.h"
#include "server/run/overrides.h"

static const fa_text_list no_reset;

/* ---- Sets. Each function that returns one gives a new reference, or NULL with `err` set. */

static json_t *checked(json_t *set, bool ok, fa_error *err)
{
    if (set && ok) {
        return set;
    }
    json_decref(set);
    fa_fail_memory(err);
    return NULL;
}

/* The options of `set` that belong to the cluster if `shared`, and otherwise the rest. */
static json_t *filter(const fa_cluster *self, json_t *set, bool shared, fa_error *err)
{
    json_t *chosen = json_object();
    bool ok = true;
    for (fa_option_cursor at = {0}; ok && fa_options_next(self->slot->config->daemon.syntax, &at);) {
        const char *name = at.option->name;
        json_t *value = json_object_get(set, name);
        bool is_shared = at.option->scope == FA_SCOPE_ADJUSTABLE && strcmp(name, "keep-versions") != 0;
        ok = !value || is_shared != shared || json_object_set(chosen, name, value) == 0;
    }
    return checked(chosen, ok, err);
}

/* The options of `set` that `other` lacks, or has with another value. */
static json_t *subtract(json_t *set, const json_t *other, fa_error *err)
{
    json_t *rest = json_object();
    bool ok = true;
    const char *name;
    json_t *value;
    json_object_foreach (set, name, value) {
        ok = ok &&
             (json_equal(value, json_object_get(other, name)) || json_object_set(rest, name, value) == 0);
    }
    return checked(rest, ok, err);
}

static json_t *parse(const char *text, const char *key, fa_error *err)
{
    json_error_t fault = {0};
    json_t *set = json_loads(text, 0, &fault);
    if (json_is_object(set)) {
        return set;
    }
    if (!set && (json_error_code(&fault) == json_error_out_of_memory || !*fault.text)) {
        fa_fail_memory(err);
    } else {
        fa_key_fail_foreign(key, err);
    }
    json_decref(set);
    return NULL;
}

/* `config` borrows from the set, and from this replica's own options. */
static bool configure(const fa_cluster *self, json_t *set, fa_run_options *config, fa_error *err)
{
    *config = *self->slot->config;
    json_t *own = filter(self, config->remembered.kept, false, err);
    json_t *all = own ? checked(own, json_object_update(own, set) == 0, err) : NULL;
    bool ok = all && fa_remembered_apply(all, config, err) && fa_cluster_check_conflicts(config, err) &&
              fa_run_options_finish(config, err);
    json_decref(all);
    return ok;
}

/* ---- What etcd has */

static bool put_count(json_t *set, const char *name, uint64_t count)
{
    return json_object_set_new(set, name, json_sprintf("%" PRIu64, count)) == 0;
}

/* Rules with no options hold only four numbers, so the rest are taken from this replica. */
static json_t *read_rules(const fa_cluster *self, const Fedagg__Cluster__Rules *rules, fa_error *err)
{
    if (*rules->options) {
        return parse(rules->options, FA_KEY_ROUND, err);
    }
    json_t *set = filter(self, self->slot->config->remembered.kept, true, err);
    /* The other replicas may know nothing of a cohort or a hold, so those wait until etcd has them. */
    const char *const left_out[] = {"min-clients", "cohort", "roster", "hold"};
    for (size_t i = 0; i < FA_COUNT(left_out); i++) {
        json_object_del(set, left_out[i]);
    }
    bool ok = put_count(set, "rounds", rules->rounds) &&
              put_count(set, "clients-per-round", rules->clients_per_round) &&
              (rules->min_clients == rules->clients_per_round ||
               put_count(set, "min-clients", rules->min_clients)) &&
              json_object_set_new(set, "round-timeout",
                                  json_string(fa_spell_duration(rules->round_timeout).text)) == 0;
    return checked(set, ok, err);
}

/* `given` gets a copy of what this replica's earlier starts were given, or NULL if it is new to the cluster.
 */
static bool read_given(const fa_cluster *self, Fedagg__Cluster__Given **given, fa_error *err)
{
    const fa_etcd_item *item = fa_mirror_find(self->mirror, self->given_key.text);
    const Fedagg__Cluster__Run *run = self->view.run;
    bool is_founder = run && run->given && fa_membership_is_self(self, run->founder);
    *given = item         ? fa_item_unpack(item, &fedagg__cluster__given__descriptor, err)
             : is_founder ? fa_message_copy(&run->given->base, err)
                          : NULL;
    return *given || !(item || is_founder);
}

static bool differ_at_load(json_t *a, json_t *b)
{
    const char *name;
    json_t *value;
    json_object_foreach (a, name, value) {
        if (!fa_can_override(name) && !json_equal(value, json_object_get(b, name))) {
            return true;
        }
    }
    return false;
}

bool fa_shared_refresh(fa_cluster *self, fa_error *err)
{
    fa_shared_options *shared = &self->shared;
    if (shared->revision == self->view.round_revision) {
        return true;
    }
    json_t *set = read_rules(self, self->view.round->rules, err);
    if (!set) {
        return false;
    }
    if (!json_equal(set, shared->newest)) {
        json_decref(shared->newest);
        shared->newest = json_incref(set);
    }
    json_decref(set);
    shared->revision = self->view.round_revision;
    return true;
}

bool fa_shared_needs_reload(const fa_cluster *self)
{
    const fa_shared_options *shared = &self->shared;
    return fa_shared_lacks_roster(self) ||
           (shared->newest != shared->in_force && (differ_at_load(shared->newest, shared->in_force) ||
                                                   differ_at_load(shared->in_force, shared->newest)));
}

/* ---- Putting them in force */

static void log_each(fa_log_level level, json_t *set, const char *remark)
{
    const char *name;
    json_t *value;
    json_object_foreach (set, name, value) {
        for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
            const char *text = json_string_value(json_is_array(value) ? json_array_get(value, i) : value);
            fa_log(level, "--%s %s %s", name, text ? text : "", remark);
        }
    }
}

/* Says where the cluster's options are not what this replica's command says. */
static void log_differences(const fa_cluster *self, json_t *given)
{
    fa_error ignored;
    json_t *others = subtract(self->shared.newest, given, &ignored);
    json_t *overruled = subtract(given, self->shared.newest, &ignored);
    log_each(FA_LOG_INFO, others, "is the cluster's, from an earlier start or another replica's");
    log_each(FA_LOG_WARNING, overruled,
             "is not in force, since another replica's start has changed it; to bring it back, start this "
             "replica once with --reset for that option, and then with the value again");
    json_decref(others);
    json_decref(overruled);
}

static void take_newest(fa_cluster *self)
{
    fa_shared_options *shared = &self->shared;
    if (shared->in_force == shared->newest) {
        return;
    }
    json_decref(shared->in_force);
    shared->in_force = json_incref(shared->newest);
    fa_error ignored;
    json_t *given = filter(self, self->slot->config->remembered.given, true, &ignored);
    if (given && shared->has_proposed) {
        log_differences(self, given);
    }
    json_decref(given);
}

bool fa_shared_configure(fa_cluster *self, fa_run_options *config, fa_error *err)
{
    take_newest(self);
    return configure(self, self->shared.in_force, config, err) ||
           fa_fail_within(err, "the cluster's options");
}

bool fa_shared_follow(fa_cluster *self, fa_error *err)
{
    fa_run_options config;
    bool is_new = self->shared.newest != self->shared.in_force;
    if ((is_new && !configure(self, self->shared.newest, &config, err)) ||
        !fa_run_set_controls(self->run, is_new ? &config : NULL, self->view.controls, err)) {
        return false;
    }
    take_newest(self);
    return true;
}

/* ---- Changing them */

void fa_option_change_clear(fa_option_change *change)
{
    json_decref(change->options);
    free(change->rules.options);
    free(change->given.options);
}

static bool describe(fa_option_change *change, json_t *given, fa_error *err)
{
    const fa_run_options *config = &change->config;
    change->rules.rounds = config->rounds;
    change->rules.clients_per_round = config->aggregate.clients_per_round;
    change->rules.min_clients = config->aggregate.min_clients;
    change->rules.round_timeout = config->round_timeout;
    bool selects = change->config.cohort.on || change->config.hold;
    change->format = selects ? FA_CLUSTER_FORMAT : FA_FIRST_CLUSTER_FORMAT;
    change->rules.options = json_dumps(change->options, JSON_SORT_KEYS);
    change->given.options = json_dumps(given, JSON_SORT_KEYS);
    return (change->rules.options && change->given.options) || fa_fail_memory(err);
}

/* Only what this start changes is judged, so a replica can always restart with its last command. */
static bool check_effects(const fa_cluster *self, const fa_option_change *change, json_t *changes,
                          fa_error *err)
{
    bool ok = json_equal(change->options, self->shared.newest) ||
              fa_run_options_check_population(&change->config, err);
    const char *name;
    json_t *value;
    json_object_foreach (changes, name, value) {
        ok = ok && fa_dependency_check(fa_dependency_of(&change->config, name), err);
    }
    if (!ok && change->config.remembered.is_lenient) {
        fa_log_limited(FA_LOG_WARNING, "%s", err->message);
        return true;
    }
    return ok;
}

bool fa_option_change_make(const fa_cluster *self, fa_option_change *change, fa_error *err)
{
    const fa_run_options *own = self->slot->config;
    *change =
        (fa_option_change){.rules = FEDAGG__CLUSTER__RULES__INIT, .given = FEDAGG__CLUSTER__GIVEN__INIT};
    change->rules.options = change->given.options = NULL;
    Fedagg__Cluster__Given *earlier;
    json_t *stored = read_given(self, &earlier, err)
                         ? parse(earlier ? earlier->options : "{}", self->given_key.text, err)
                         : NULL;
    json_t *now = stored ? filter(self, own->remembered.given, true, err) : NULL;
    json_t *before = now ? fa_remembered_merge(stored, NULL, &own->reset, err) : NULL;
    json_t *changes = before ? subtract(now, before, err) : NULL;
    json_t *given = changes ? fa_remembered_merge(before, now, &no_reset, err) : NULL;
    if (given) {
        change->options = self->view.round
                              ? fa_remembered_merge(self->shared.newest, changes, &own->reset, err)
                              : filter(self, own->remembered.kept, true, err);
        change->is_new = !json_equal(given, stored) || own->reset.count > 0;
    }
    bool ok = change->options && configure(self, change->options, &change->config, err) &&
              check_effects(self, change, changes, err) && describe(change, given, err) &&
              fa_shared_roster_choose(self, earlier, change, err);
    fedagg__cluster__given__free_unpacked(earlier, NULL);
    json_t *const temporaries[] = {stored, now, before, changes, given};
    for (size_t i = 0; i < FA_COUNT(temporaries); i++) {
        json_decref(temporaries[i]);
    }
    return ok;
}

bool fa_shared_check_first(fa_cluster *self, fa_error *err)
{
    fa_option_change change;
    bool ok = fa_option_change_make(self, &change, err);
    fa_option_change_clear(&change);
    return ok || (err->code != FA_NO_MEMORY && fa_cluster_worker_give_up(self, err));
}

/* An admin's change lapses for good when the value that it replaced is changed or reset. */
static bool commit(fa_cluster *self, fa_option_change *change, fa_error *err)
{
    fa_overrides *room = malloc(sizeof *room);
    if (!room) {
        return fa_fail_memory(err);
    }
    fa_controls controls = *self->view.controls;
    fa_run_options overridden = change->config;
    fa_overrides_reset(&controls, &self->slot->config->reset);
    fa_overrides_apply(&change->config, &controls, &overridden);
    fa_overrides_find(&change->config, &overridden, room, &controls);
    if (!fa_releases_check_quorum(self, overridden.aggregate.min_clients, err)) {
        free(room);
        return fa_cluster_worker_give_up(self, err);
    }

    fa_error ignored;
    json_t *changed = subtract(change->options, self->shared.newest, &ignored);
    fa_write write;
    fa_write_begin_round(self, &write);
    write.round.rules = &change->rules;
    fa_write_put(&write, self->given_key.text, &change->given.base);
    fa_write_put(&write, FA_KEY_CONTROLS, &controls.base);
    Fedagg__Cluster__Run run = *self->view.run;
    if (run.format < change->format) { /* a replica that cannot read the new format stops */
        run.format = change->format;
        fa_write_put(&write, FA_KEY_RUN, &run.base);
    }
    bool ok = fa_write_commit(self, &write, err);
    self->shared.has_proposed = write.revision > 0;
    if (write.revision > 0) {
        log_each(FA_LOG_INFO, changed, "is in force for the whole cluster");
    }
    json_decref(changed);
    free(room);
    return ok;
}

bool fa_shared_propose(fa_cluster *self, fa_error *err)
{
    fa_shared_options *shared = &self->shared;
    if (shared->has_proposed || shared->deferred_at == self->view.round_revision) {
        return true;
    }
    fa_option_change change;
    bool ok = fa_option_change_make(self, &change, err);
    if (!ok && err->code != FA_NO_MEMORY) {
        fa_error_prefix(err, "with the options that cluster '%s' has", self->options->name);
        fa_cluster_worker_give_up(self, err);
    }
    if (ok && !change.is_new && *self->view.round->rules->options) {
        shared->has_proposed = true;
    } else if (ok && self->view.round->sealed) {
        shared->deferred_at = self->view.round_revision; /* a round that is closing keeps its options */
    } else if (ok) {
        ok = commit(self, &change, err);
    }
    fa_option_change_clear(&change);
    return ok;
}

void fa_shared_clear(fa_shared_options *shared)
{
    json_decref(shared->newest);
    json_decref(shared->in_force);
}

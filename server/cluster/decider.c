/* The leader runs the cohort machine that a single daemon would, on every replica's requests. Its cohort is
 * ahead of etcd by the changes that it has yet to commit, and no client hears of those.
 *
 * Whenever anything else has changed what it decided on, it drops those changes and takes over from the run's
 * copy again. A new leader does the same, so it needs nothing from the old one. */
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "server/cluster/internal.h"

enum {
    MOST_CHANGES = FA_ETCD_MAX_STEPS - 8
};

typedef struct change {
    STAILQ_ENTRY(change) link;
    fa_place place;
    uint64_t refused, abandoned; /* The round's counts after this change. */
    char client[];
} change;

struct fa_decider {
    fa_cluster *cluster;
    fa_cohort cohort;
    uint64_t active_at; /* When it last had an open round to decide on. */

    /* The revisions of the keys that its decisions rest on. The first is 0 if it must take over again. */
    int64_t round_revision, leader_revision, decided_at;
    int64_t claims_seen_to;

    /* What etcd does not have yet. */
    STAILQ_HEAD(, change) changes;
    bool has_vacancy; /* A place may have come free, so waiting clients should ask again. */
    fa_key batch_key; /* The batch that `absences` answers, if `batch_revision` is not 0. */
    int64_t batch_revision, batch_lease;
    uint64_t absences[FA_REQUESTS_IN_BATCH];
    size_t absence_count;
};

static void observe(void *context, const char *client, fa_place place)
{
    fa_decider *self = context;
    if (!fa_place_is_stored(place)) { /* the claims say who has been accepted */
        return;
    }
    size_t size = strlen(client) + 1;
    change *added = malloc(sizeof *added + size);
    if (!added) {
        self->round_revision = 0;
        return;
    }
    fa_cohort_counts counts = fa_cohort_count(&self->cohort);
    *added = (change){.place = place, .refused = counts.refused, .abandoned = counts.abandoned};
    memcpy(added->client, client, size);
    STAILQ_INSERT_TAIL(&self->changes, added, link);
}

static bool is_blocked(void *context, const char *client)
{
    const fa_decider *self = context;
    size_t index;
    return fa_controls_find_blocked(self->cluster->view.controls, client, &index);
}

static void drop_changes(fa_decider *self, size_t most)
{
    for (change *first; most-- > 0 && (first = STAILQ_FIRST(&self->changes));) {
        STAILQ_REMOVE_HEAD(&self->changes, link);
        free(first);
    }
}

/* ---- Taking over */

void fa_decider_drop(fa_cluster *self)
{
    if (self->decider) {
        drop_changes(self->decider, SIZE_MAX);
        fa_cohort_clear(&self->decider->cohort);
        free(self->decider);
        self->decider = NULL;
    }
}

static bool create(fa_cluster *cluster, fa_error *err)
{
    fa_decider *self = cluster->decider = calloc(1, sizeof *self);
    if (!self) {
        return fa_fail_memory(err);
    }
    self->cluster = cluster;
    STAILQ_INIT(&self->changes);
    const fa_cohort_options *options = &fa_run_options_of(cluster->run)->cohort;
    fa_cohort_rules rules = {.abandon_after = options->abandon_after,
                             .roster = options->roster ? &cluster->slot->roster : NULL,
                             .seed = options->seed,
                             .observe = observe,
                             .context = self,
                             .is_blocked = is_blocked};
    if (!fa_cohort_init(&self->cohort, &rules, err)) {
        fa_decider_drop(cluster);
    }
    return cluster->decider != NULL;
}

static bool take_over_copy(void *context, fa_error *err)
{
    fa_decider *self = context;
    return fa_cohort_take_over(&self->cohort, fa_run_cohort(self->cluster->run), self->active_at, fa_now(),
                               err);
}

static bool take_over(fa_decider *self, fa_error *err)
{
    fa_cluster *cluster = self->cluster;
    const fa_view *view = &cluster->view;
    drop_changes(self, SIZE_MAX);
    self->batch_revision = 0;
    self->round_revision = view->round_revision;
    self->leader_revision = view->leader_revision;
    self->decided_at = fa_cluster_revision_of(cluster, FA_KEY_DECIDED);
    self->claims_seen_to = view->revision;
    fa_draw_shuffle(&self->cohort.draw, cluster->version + 1);
    if (!fa_run_count_updates(cluster->run, false, take_over_copy, self, err)) {
        self->round_revision = 0;
        return false;
    }
    for (size_t i = 0; i < view->controls->n_blocked; i++) {
        fa_cohort_refuse(&self->cohort, view->controls->blocked[i], fa_now());
    }
    self->has_vacancy = self->cohort.open;
    return true;
}

static bool is_losing_place(const fa_decider *self, const char *client)
{
    const change *waiting;
    STAILQ_FOREACH(waiting, &self->changes, link)
    {
        if (!fa_place_is_taken(waiting->place) && strcmp(waiting->client, client) == 0) {
            return true;
        }
    }
    return !fa_cohort_lets_count(&self->cohort, client);
}

/* Tells its cohort of the new claims. Returns false if its decisions no longer hold. */
static bool catch_up(fa_decider *self)
{
    const fa_cluster *cluster = self->cluster;
    if (self->round_revision != cluster->view.round_revision ||
        self->leader_revision != cluster->view.leader_revision ||
        self->decided_at != fa_cluster_revision_of(cluster, FA_KEY_DECIDED)) {
        return false;
    }
    for (const fa_etcd_item *item = fa_mirror_since(cluster->mirror, self->claims_seen_to); item;
         item = fa_mirror_next(item)) {
        const char *client = fa_item_name_in(item, FA_KEY_CLAIMS);
        if (client && is_losing_place(self, client)) {
            return false; /* the update came before etcd heard that its place was lost */
        }
        if (client) {
            fa_cohort_move(&self->cohort, client, FA_PLACE_ACCEPTED, fa_now());
        }
    }
    self->claims_seen_to = cluster->view.revision;
    return true;
}

/* ---- Deciding */

static void take_back_places(fa_decider *self)
{
    uint64_t next;
    uint64_t before = fa_cohort_count(&self->cohort).abandoned;
    self->has_vacancy |= fa_cohort_tick(&self->cohort, fa_now(), &next);
    fa_run_log_abandoned(&self->cohort, before);
}

static const fa_etcd_item *find_oldest_batch(const fa_mirror *mirror)
{
    const fa_etcd_item *oldest = fa_mirror_first_in(mirror, FA_KEY_REQUESTS);
    for (const fa_etcd_item *item = oldest; item; item = fa_mirror_next_in(item)) {
        oldest = item->modified < oldest->modified ? item : oldest;
    }
    return oldest;
}

/* A client may have been blocked since it asked. */
static uint64_t decide(fa_decider *self, const Fedagg__Cluster__PlaceRequest *row)
{
    fa_error ignored;
    fa_place_request request = {(fa_place_request_kind)row->kind, row->client, row->stays};
    return row->kind > FA_FORFEITS_PLACE || !fa_check_client_name(row->client, &ignored) ||
                   is_blocked(self, row->client)
               ? FA_MILLISECOND
               : fa_cohort_decide(&self->cohort, &request, fa_now(), &ignored);
}

static bool decide_batch(fa_decider *self, const fa_etcd_item *item, fa_error *err)
{
    Fedagg__Cluster__PlaceRequests *batch =
        fa_item_unpack(item, &fedagg__cluster__place_requests__descriptor, err);
    if (!batch) {
        return false;
    }
    for (self->absence_count = 0;
         self->absence_count < batch->n_requests && self->absence_count < FA_REQUESTS_IN_BATCH;
         self->absence_count++) {
        self->absences[self->absence_count] = decide(self, batch->requests[self->absence_count]);
    }
    fedagg__cluster__place_requests__free_unpacked(batch, NULL);
    self->batch_key = fa_key_in(item->key, "");
    self->batch_revision = item->modified;
    self->batch_lease = item->lease;
    return true;
}

/* ---- Committing */

typedef struct {
    fa_write write;
    Fedagg__Cluster__Place places[MOST_CHANGES];
    Fedagg__Cluster__Vacancies vacancies;
    Fedagg__Cluster__PlaceAnswers answers;
    size_t count; /* Of the changes that it has. */
    bool has_loss;
} transaction;

/* Fails if the transaction has that client already, which etcd would refuse. */
static bool add_change(const fa_decider *self, const change *next, transaction *made)
{
    fa_key key = fa_key_in(FA_KEY_PLACES, next->client);
    if (fa_write_has(&made->write, key.text)) {
        return false;
    }
    bool is_loss = !fa_place_is_taken(next->place);
    if (is_loss) { /* an update that has been counted keeps its place */
        fa_key claim = fa_key_in(FA_KEY_CLAIMS, next->client);
        fa_write_require(&made->write, claim.text, fa_cluster_revision_of(self->cluster, claim.text));
    }
    Fedagg__Cluster__Place *place = &made->places[made->count++];
    fedagg__cluster__place__init(place);
    place->place = next->place;
    bool is_forgotten = is_loss && fa_cohort_forgets(&self->cohort, next->refused + next->abandoned);
    fa_write_add(&made->write, is_forgotten ? (fa_etcd_change){FA_ETCD_DELETE, key.text}
                                            : (fa_etcd_change){FA_ETCD_PUT, key.text, &place->base});
    made->has_loss |= is_loss;
    made->vacancies.refused = next->refused;
    made->vacancies.abandoned = next->abandoned;
    return true;
}

static void add_answers(fa_decider *self, transaction *made)
{
    const char *replica = self->batch_key.text + strlen(FA_KEY_REQUESTS);
    made->answers.absences = self->absences;
    made->answers.n_absences = self->absence_count;
    fa_write_require(&made->write, self->batch_key.text, self->batch_revision);
    fa_write_add(&made->write, (fa_etcd_change){FA_ETCD_DELETE, self->batch_key.text});
    fa_write_add(&made->write, (fa_etcd_change){FA_ETCD_PUT, fa_key_in(FA_KEY_ANSWERS, replica).text,
                                                &made->answers.base, self->batch_lease});
}

/* The changes go in the order in which they were made, so a place is free before another client has it. */
static bool commit(fa_decider *self, fa_error *err)
{
    fa_cohort_counts counts = fa_cohort_count(&self->cohort);
    transaction made = {.vacancies = FEDAGG__CLUSTER__VACANCIES__INIT,
                        .answers = FEDAGG__CLUSTER__PLACE_ANSWERS__INIT};
    made.vacancies.refused = counts.refused;
    made.vacancies.abandoned = counts.abandoned;
    fa_write *write = &made.write;
    fa_write_begin(write);
    fa_write_require(write, FA_KEY_ROUND, self->round_revision);
    fa_write_require(write, FA_KEY_LEADER, self->leader_revision);
    fa_write_require(write, FA_KEY_DECIDED, self->decided_at);
    fa_write_put(write, FA_KEY_DECIDED, NULL);
    const change *next = STAILQ_FIRST(&self->changes);
    while (next && made.count < MOST_CHANGES && add_change(self, next, &made)) {
        next = STAILQ_NEXT(next, link);
    }
    if (made.has_loss || (!next && self->has_vacancy)) {
        fa_write_put(write, FA_KEY_VACANCIES, &made.vacancies.base);
    }
    if (!next && self->batch_revision > 0) {
        add_answers(self, &made);
    }
    bool ok = fa_write_commit(self->cluster, write, err);
    if (write->revision == 0) {
        self->round_revision = 0;
        return ok;
    }
    self->decided_at = write->revision;
    drop_changes(self, made.count);
    if (!next) {
        self->has_vacancy = false;
        self->batch_revision = 0;
    }
    return ok;
}

static bool has_work(const fa_decider *self)
{
    return !STAILQ_EMPTY(&self->changes) || self->has_vacancy || self->batch_revision > 0;
}

static bool is_round_open(fa_cluster *self)
{
    fa_run_summary round = fa_run_summarize(self->run);
    return !self->view.round->sealed && !self->view.controls->paused && !round.held && !round.finished;
}

bool fa_decider_step(fa_cluster *self, fa_error *err)
{
    if (!fa_membership_is_leader(self)) {
        fa_decider_drop(self);
        return true;
    }
    if ((!fa_run_options_of(self->run)->cohort.on && !fa_mirror_find(self->mirror, FA_KEY_RELEASE)) ||
        !is_round_open(self)) {
        return true;
    }
    if ((!self->decider && !create(self, err)) ||
        (!catch_up(self->decider) && !take_over(self->decider, err))) {
        return false;
    }
    fa_decider *decider = self->decider;
    decider->active_at = fa_now();
    if (!has_work(decider)) { /* which bounds the changes that wait */
        take_back_places(decider);
        const fa_etcd_item *batch = find_oldest_batch(self->mirror);
        if (batch && !decide_batch(decider, batch, err)) {
            return false;
        }
    }
    return !has_work(decider) || (decider->round_revision > 0 ? commit(decider, err) : fa_fail_memory(err));
}

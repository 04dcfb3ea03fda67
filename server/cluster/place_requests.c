/* A replica has one batch of requests in etcd at a time. The leader replaces it with the answers, after it
 * has committed the places that they gave. Meanwhile each call waits, and finds its answer when it asks
 * again. */
#include <stdlib.h>

#include "core/clock.h"
#include "server/cluster/internal.h"

/* A denial is kept this long for its call, and is the absence of a client whose request finds no room. */
#define MOMENT FA_SECOND

typedef struct fa_kept_request {
    TAILQ_ENTRY(fa_kept_request) link;
    struct fa_request_list *list;
    uint64_t round, denied_at, absence;
    fa_place_request request; /* Its client is the end of `name`. */
    char name[];              /* One letter for the kind of request, and then the client. */
} kept_request;

static void move(kept_request *kept, struct fa_request_list *list)
{
    TAILQ_REMOVE(kept->list, kept, link);
    kept->list = list;
    TAILQ_INSERT_TAIL(list, kept, link);
}

static void forget(fa_place_requests *requests, kept_request *kept)
{
    TAILQ_REMOVE(kept->list, kept, link);
    fa_map_remove(&requests->by_key, kept->name);
    free(kept);
}

void fa_place_requests_init(fa_place_requests *requests)
{
    TAILQ_INIT(&requests->queued);
    TAILQ_INIT(&requests->sent);
    TAILQ_INIT(&requests->denied);
}

void fa_place_requests_clear(fa_place_requests *requests)
{
    TAILQ_CONCAT(&requests->queued, &requests->sent, link);
    TAILQ_CONCAT(&requests->queued, &requests->denied, link);
    for (kept_request *kept = TAILQ_FIRST(&requests->queued), *next; kept; kept = next) {
        next = TAILQ_NEXT(kept, link);
        free(kept);
    }
    fa_map_clear(&requests->by_key);
}

/* ---- On event loops */

/* Returns NULL if there is no room for it. */
static kept_request *find_or_queue(fa_cluster *self, uint64_t round, const fa_place_request *request)
{
    fa_place_requests *requests = &self->requests;
    fa_key key;
    snprintf(key.text, sizeof key.text, "%c%s", 'a' + 2 * request->kind + request->stays, request->client);
    kept_request *kept = fa_map_get(&requests->by_key, key.text);
    if (kept && kept->round != round && kept->list != &requests->sent) {
        forget(requests, kept);
        kept = NULL;
    }
    fa_error ignored;
    if (!kept && requests->by_key.count < FA_MOST_REQUESTS &&
        (kept = FA_MAP_ADD_NAMED(&requests->by_key, kept_request, key.text, &ignored))) {
        kept->round = round;
        kept->request = (fa_place_request){request->kind, kept->name + 1, request->stays};
        kept->list = &requests->queued;
        TAILQ_INSERT_TAIL(kept->list, kept, link);
        self->worker.woken = true;
    }
    return kept;
}

static uint64_t ask_leader(fa_cluster *self, const fa_cohort *copy, const fa_place_request *request,
                           fa_error *err)
{
    uint64_t absence = FA_UNDECIDED;
    fa_monitor_enter(&self->worker.monitor);
    kept_request *kept = find_or_queue(self, copy->round, request);
    if (!kept) {
        absence = MOMENT;
        fa_fail(err, FA_UNAVAILABLE, "too many clients are waiting to hear of their places");
    } else if (kept->list == &self->requests.denied) {
        absence = kept->absence;
        fa_cohort_fail_unselected(copy, request->client, err);
        if (!request->stays) { /* a call that stays asks again whenever it is woken */
            forget(&self->requests, kept);
        }
    }
    fa_monitor_leave_changed(&self->worker.monitor);
    return absence;
}

uint64_t fa_cluster_request_place(fa_run *run, fa_cohort *copy, const fa_place_request *request,
                                  fa_error *err)
{
    if (!fa_cohort_may_change(copy, request)) {
        return fa_cohort_decide(copy, request, fa_now(), err);
    }
    uint64_t absence = ask_leader(fa_run_topology_context(run), copy, request, err);
    /* A client that has a place need not wait while the leader notes its progress. */
    return fa_cohort_lets_count(copy, request->client) ? 0 : absence;
}

/* ---- On the cluster worker */

void fa_place_requests_note_vacancy(fa_cluster *self, int64_t revision)
{
    fa_place_requests *requests = &self->requests;
    fa_monitor_enter(&self->worker.monitor);
    requests->vacated_at = revision;
    for (kept_request *kept = TAILQ_FIRST(&requests->denied), *next; kept; kept = next) {
        next = TAILQ_NEXT(kept, link);
        if (kept->request.stays) {
            forget(requests, kept);
        }
    }
    fa_monitor_leave(&self->worker.monitor);
}

/* The batch has left etcd. Whatever has no answer is sent again, ahead of the later requests. */
static void take_answers(fa_place_requests *requests, const fa_etcd_item *item)
{
    fa_error ignored;
    Fedagg__Cluster__PlaceAnswers *answers =
        item && requests->sent_at > 0 && item->modified > requests->sent_at
            ? fa_item_unpack(item, &fedagg__cluster__place_answers__descriptor, &ignored)
            : NULL;
    kept_request *kept = TAILQ_FIRST(&requests->sent);
    for (size_t i = 0; answers && kept && i < answers->n_absences; i++) {
        kept_request *next = TAILQ_NEXT(kept, link);
        kept->absence = answers->absences[i];
        kept->denied_at = fa_now();
        if (kept->absence == 0 || (kept->request.stays && item->modified <= requests->vacated_at)) {
            forget(requests, kept);
        } else {
            move(kept, &requests->denied);
        }
        kept = next;
    }
    fedagg__cluster__place_answers__free_unpacked(answers, NULL);
    while ((kept = TAILQ_LAST(&requests->sent, fa_request_list))) {
        TAILQ_REMOVE(&requests->sent, kept, link);
        kept->list = &requests->queued;
        TAILQ_INSERT_HEAD(kept->list, kept, link);
    }
}

static void expire_denials(fa_place_requests *requests)
{
    for (kept_request *kept = TAILQ_FIRST(&requests->denied), *next;
         kept && fa_now() - kept->denied_at >= MOMENT; kept = next) {
        next = TAILQ_NEXT(kept, link);
        forget(requests, kept);
    }
}

typedef struct {
    Fedagg__Cluster__PlaceRequests message;
    Fedagg__Cluster__PlaceRequest rows[FA_REQUESTS_IN_BATCH], *pointers[FA_REQUESTS_IN_BATCH];
} batch;

/* The batch borrows the names. Only this thread forgets a request that has been sent. */
static void fill(fa_place_requests *requests, uint64_t round, batch *next_batch)
{
    size_t count = 0;
    for (kept_request *kept = TAILQ_FIRST(&requests->queued), *next; kept && count < FA_REQUESTS_IN_BATCH;
         kept = next) {
        next = TAILQ_NEXT(kept, link);
        if (kept->round != round) {
            forget(requests, kept);
            continue;
        }
        move(kept, &requests->sent);
        Fedagg__Cluster__PlaceRequest *row = next_batch->pointers[count] = &next_batch->rows[count];
        fedagg__cluster__place_request__init(row);
        row->kind = kept->request.kind;
        row->client = (char *)kept->request.client;
        row->stays = kept->request.stays;
        count++;
    }
    fedagg__cluster__place_requests__init(&next_batch->message);
    next_batch->message.requests = next_batch->pointers;
    next_batch->message.n_requests = count;
}

bool fa_place_requests_exchange(fa_cluster *self, fa_error *err)
{
    fa_place_requests *requests = &self->requests;
    fa_key key = fa_key_in(FA_KEY_REQUESTS, self->replica_id.id.text);
    bool is_waiting = fa_mirror_find(self->mirror, key.text) != NULL;
    batch next;
    fa_monitor_enter(&self->worker.monitor);
    expire_denials(requests);
    bool has_news = !is_waiting && !TAILQ_EMPTY(&requests->sent);
    if (has_news) {
        take_answers(requests,
                     fa_mirror_find(self->mirror, fa_key_in(FA_KEY_ANSWERS, self->replica_id.id.text).text));
    }
    if (!is_waiting) {
        fill(requests, self->version + 1, &next);
    }
    fa_monitor_leave(&self->worker.monitor);
    if (has_news) {
        fa_signal_raise(&self->slot->settled);
    }
    if (is_waiting || next.message.n_requests == 0) {
        return true;
    }
    fa_write write;
    fa_write_begin(&write);
    fa_write_require(&write, FA_KEY_ROUND, self->view.round_revision);
    fa_write_require(&write, key.text, 0);
    /* After a write that got no answer, this keeps it from taking effect behind a later batch. */
    fa_key answers = fa_key_in(FA_KEY_ANSWERS, self->replica_id.id.text);
    fa_write_require(&write, answers.text, fa_cluster_revision_of(self, answers.text));
    fa_write_require(&write, self->member_key.text, self->member_revision);
    fa_write_add(&write, (fa_etcd_change){FA_ETCD_PUT, key.text, &next.message.base, self->lease});
    bool ok = fa_write_commit(self, &write, err);
    requests->sent_at = write.revision;
    return ok;
}

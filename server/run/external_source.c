/* The source of a version under --aggregator external. It asks an admin for the closed round's result, folds
 * that in place of the round's updates, and answers the admin's call. external_request.c has the admin's
 * side. The source's context is the run. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "rpc/aggregator.h"
#include "server/aggregate/rules/external.h"
#include "server/round/metric_map.h"
#include "server/run/internal.h"

static void request_result(fa_run *run, uint64_t round)
{
    const fa_update_buffer *update_buffer = &run->combiner.update_buffer;
    uint64_t seal = fa_external_seal(update_buffer);
    fa_log(FA_LOG_INFO, "round %" PRIu64 " has closed with %zu update%s, and awaits an admin to publish it",
           round, update_buffer->count, update_buffer->count == 1 ? "" : "s");
    pthread_mutex_lock(&run->lock);
    run->external_request =
        (fa_external_request){.round = round, .seal = seal, .stage = FA_EXTERNAL_RESULT_AWAITED};
    pthread_mutex_unlock(&run->lock);
    fa_slot_announce(run->slot);
}

/* Answers the call that submitted a result, if one is waiting. */
static void settle(void *context, const fa_error *why_not)
{
    fa_run *run = context;
    fa_external_request *request = &run->external_request;
    pthread_mutex_lock(&run->lock);
    fa_staged_update *result = request->result;
    request->result = NULL;
    if (request->stage == FA_EXTERNAL_RESULT_SUBMITTED) {
        request->stage = FA_EXTERNAL_RESULT_AWAITED;
    }
    pthread_mutex_unlock(&run->lock);
    if (!result) {
        return;
    }
    if (why_not) {
        *result->why_lost = *why_not;
        event_active(result->settled, 0, 0);
        fa_slot_announce(run->slot);
        return;
    }
    result->position = 1;
    event_active(result->settled, 0, 0);
    while (sem_wait(&result->released) != 0 && errno == EINTR) {
    }
    fa_request_free(result->request);
    fa_update_free(result);
}

static bool adopt(fa_run *run, fa_staged_update *result)
{
    fa_external_request *request = &run->external_request;
    fa_error err;
    if (!fa_engine_fold_afresh(run->combiner.engine, &result, 1, &err)) {
        settle(run, &err);
        return false;
    }
    request->header_hash = result->meta.header_hash;
    request->digest = result->meta.digest;
    fa_update_meta metrics = result->meta;
    metrics.weight = 1; /* Its metrics count even if it has no tensors. */
    fa_tally_add(&request->metrics, &metrics);
    pthread_mutex_lock(&run->lock);
    request->stage = FA_EXTERNAL_RESULT_ADOPTED;
    pthread_mutex_unlock(&run->lock);
    return true;
}

static bool is_ready(void *context)
{
    fa_run *run = context;
    uint64_t round = run->newest->number + 1;
    if (run->external_request.round != round) {
        request_result(run, round);
        return false;
    }
    pthread_mutex_lock(&run->lock);
    fa_external_result_stage stage = run->external_request.stage;
    pthread_mutex_unlock(&run->lock);
    return stage == FA_EXTERNAL_RESULT_ADOPTED ||
           (stage == FA_EXTERNAL_RESULT_SUBMITTED && adopt(run, run->external_request.result));
}

static bool produce(void *context, fa_next_version *next, fa_error *err)
{
    (void)context;
    return fa_aggregate_source(NULL).produce(NULL, next, err);
}

/* The result's metrics come first, and replace the clients' means of the same names. */
static void merge_metrics(const fa_tally *own, Fedagg__V1__RoundSummary *summary, fa_metric_map *map)
{
    fa_metric_map_of_means(map, &summary->base, own);
    size_t count = own->metric_count;
    for (size_t i = 0; i < summary->n_metrics && count < FA_TALLY_METRICS; i++) {
        bool replaced = false;
        for (size_t k = 0; k < own->metric_count; k++) {
            replaced = replaced || strcmp(map->rows[k]->key, summary->metrics[i]->key) == 0;
        }
        if (!replaced) {
            map->rows[count++] = (fa_metric_entry *)summary->metrics[i];
        }
    }
    summary->metrics = (void *)map->rows;
    summary->n_metrics = count;
}

/* The record identifies the result, so that an admin who sends it again gets a receipt. */
static bool describe(void *context, fa_next_version *next, fa_error *err)
{
    fa_external_request *request = &((fa_run *)context)->external_request;
    Fedagg__Store__Event *event = fa_aggregate_source_describe(next, err);
    if (!event) {
        return false;
    }
    fa_metric_map metrics;
    Fedagg__V1__RoundSummary summary = *event->round->summary;
    merge_metrics(&request->metrics, &summary, &metrics);
    Fedagg__Store__Round record = *event->round;
    record.summary = &summary;
    record.ruling_hash = request->header_hash;
    record.ruling_digest = fa_digest_as_bytes(&request->digest);
    bool ok = fa_next_version_add_record(next, &record, err);
    fedagg__store__event__free_unpacked(event, NULL);
    return ok;
}

/* If every client has abstained, there is nothing to ask an admin about. */
fa_version_source fa_run_own_source(fa_run *run)
{
    bool needs_admin = run->combiner.rule->is_external && run->combiner.update_buffer.count > 0;
    return needs_admin ? (fa_version_source){run, .is_ready = is_ready, .produce = produce,
                                             .describe = describe, .settle = settle}
                       : fa_aggregate_source(NULL);
}

/* The fold worker's side of a referral: it refers the round, folds the ruling, and answers its call. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "rpc/aggregator.h"
#include "server/aggregate/rules/external.h"
#include "server/round/metric_map.h"
#include "server/run/internal.h"

static void refer(fa_run *run, uint64_t round)
{
    const fa_update_buffer *update_buffer = &run->combiner.update_buffer;
    uint64_t seal = fa_external_seal(update_buffer);
    fa_log(FA_LOG_INFO, "round %" PRIu64 " has closed with %zu update%s, and awaits an admin to publish it",
           round, update_buffer->count, update_buffer->count == 1 ? "" : "s");
    pthread_mutex_lock(&run->lock);
    run->external_request =
        (fa_external_request){.round = round, .seal = seal, .stage = FA_EXTERNAL_RESULT_AWAITED};
    pthread_mutex_unlock(&run->lock);
    fa_host_announce(run->host);
}

static void adopt(fa_run *run, fa_staged_update *result)
{
    fa_external_request *external_request = &run->external_request;
    fa_error err;
    if (!fa_external_adopt(&run->combiner, result, &err)) {
        fa_external_result_settle(run, &err);
        return;
    }
    external_request->header_hash = result->meta.header_hash;
    external_request->digest = result->meta.digest;
    fa_update_meta metrics = result->meta;
    metrics.weight = 1; /* even if it has no tensors */
    fa_tally_add(&external_request->metrics, &metrics);
    pthread_mutex_lock(&run->lock);
    external_request->stage = FA_EXTERNAL_RESULT_ADOPTED;
    pthread_mutex_unlock(&run->lock);
}

static fa_external_result_stage stage_of(fa_run *run)
{
    pthread_mutex_lock(&run->lock);
    fa_external_result_stage stage = run->external_request.stage;
    pthread_mutex_unlock(&run->lock);
    return stage;
}

bool fa_external_result_is_in(fa_run *run)
{
    uint64_t round = run->newest->number + 1;
    if (run->combiner.rule != &fa_rule_external || run->combiner.update_buffer.count == 0) {
        return true; /* if all have abstained there is nothing to rule on */
    }
    if (run->controller.rollback.source) {
        return true;
    }
    if (run->external_request.round != round) {
        refer(run, round);
        return false;
    }
    if (stage_of(run) == FA_EXTERNAL_RESULT_SUBMITTED) {
        adopt(run, run->external_request.result);
    }
    return stage_of(run) == FA_EXTERNAL_RESULT_ADOPTED;
}

void fa_external_result_settle(fa_run *run, const fa_error *why_lost)
{
    fa_external_request *external_request = &run->external_request;
    pthread_mutex_lock(&run->lock);
    fa_staged_update *result = external_request->result;
    external_request->result = NULL;
    external_request->stage = external_request->stage == FA_EXTERNAL_RESULT_SUBMITTED
                                  ? FA_EXTERNAL_RESULT_AWAITED
                                  : external_request->stage;
    pthread_mutex_unlock(&run->lock);
    if (!result) {
        return;
    }
    if (why_lost) {
        *result->why_lost = *why_lost;
        event_active(result->settled, 0, 0);
        fa_host_announce(run->host);
        return;
    }
    result->position = 1;
    event_active(result->settled, 0, 0);
    while (sem_wait(&result->released) != 0 && errno == EINTR) {
    }
    fa_request_free(result->request);
    fa_update_free(result);
}

/* The ruling's metrics come first, and replace the clients' means of the same names. */
static void merge_metrics(const fa_tally *ruled, Fedagg__V1__RoundSummary *summary, fa_metric_map *map)
{
    fa_metric_map_of_means(map, &summary->base, ruled);
    size_t count = ruled->metric_count;
    for (size_t i = 0; i < summary->n_metrics && count < FA_TALLY_METRICS; i++) {
        bool replaced = false;
        for (size_t k = 0; k < ruled->metric_count; k++) {
            replaced = replaced || strcmp(map->rows[k]->key, summary->metrics[i]->key) == 0;
        }
        if (!replaced) {
            map->rows[count++] = (fa_metric_entry *)summary->metrics[i];
        }
    }
    summary->metrics = (void *)map->rows;
    summary->n_metrics = count;
}

Fedagg__Store__Event *fa_external_result_annotate(fa_external_request *external_request,
                                                  Fedagg__Store__Event *event, fa_error *err)
{
    if (!event || event->round->summary->round != external_request->round) {
        return event;
    }
    fa_metric_map metrics;
    Fedagg__V1__RoundSummary summary = *event->round->summary;
    merge_metrics(&external_request->metrics, &summary, &metrics);
    Fedagg__Store__Round record = *event->round;
    record.summary = &summary;
    record.ruling_hash = external_request->header_hash;
    record.ruling_digest = fa_digest_as_bytes(&external_request->digest);
    Fedagg__Store__Event annotated = *event;
    annotated.round = &record;
    Fedagg__Store__Event *copy = fa_record_copy(&annotated.base, err);
    fedagg__store__event__free_unpacked(event, NULL);
    return copy;
}

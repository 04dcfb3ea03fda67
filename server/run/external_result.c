/* The fold thread's side of a referral: it refers the round, folds the ruling, and answers its call. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "rpc/aggregator.h"
#include "server/round/metric_map.h"
#include "server/aggregate/rules/external.h"
#include "server/run/internal.h"

static void refer(fa_run *run, uint64_t round)
{
    const fa_shelf *shelf = &run->combiner.shelf;
    uint64_t seal = fa_external_seal(shelf);
    fa_log(FA_LOG_INFO, "round %" PRIu64 " has closed with %zu update%s, and awaits an admin to publish it",
           round, shelf->count, shelf->count == 1 ? "" : "s");
    pthread_mutex_lock(&run->lock);
    run->referral = (fa_referral){.round = round, .seal = seal, .stage = FA_RULING_AWAITED};
    pthread_mutex_unlock(&run->lock);
    fa_host_announce(run->host);
}

static void adopt(fa_run *run, fa_update *ruling)
{
    fa_referral *referral = &run->referral;
    fa_error err;
    if (!fa_external_adopt(&run->combiner, ruling, &err)) {
        fa_ruling_settle(run, &err);
        return;
    }
    referral->header_hash = ruling->claim.header_hash;
    referral->digest = ruling->claim.digest;
    fa_claim metrics = ruling->claim;
    metrics.weight = 1; /* even if it has no tensors */
    fa_tally_add(&referral->metrics, &metrics);
    pthread_mutex_lock(&run->lock);
    referral->stage = FA_RULING_ADOPTED;
    pthread_mutex_unlock(&run->lock);
}

static fa_ruling_stage stage_of(fa_run *run)
{
    pthread_mutex_lock(&run->lock);
    fa_ruling_stage stage = run->referral.stage;
    pthread_mutex_unlock(&run->lock);
    return stage;
}

bool fa_ruling_is_in(fa_run *run)
{
    uint64_t round = run->newest->number + 1;
    if (run->combiner.rule != &fa_rule_external || run->combiner.shelf.count == 0) {
        return true; /* if all have abstained there is nothing to rule on */
    }
    if (run->controller.rollback.source) {
        return true;
    }
    if (run->referral.round != round) {
        refer(run, round);
        return false;
    }
    if (stage_of(run) == FA_RULING_OFFERED) {
        adopt(run, run->referral.ruling);
    }
    return stage_of(run) == FA_RULING_ADOPTED;
}

void fa_ruling_settle(fa_run *run, const fa_error *why_lost)
{
    fa_referral *referral = &run->referral;
    pthread_mutex_lock(&run->lock);
    fa_update *ruling = referral->ruling;
    referral->ruling = NULL;
    referral->stage = referral->stage == FA_RULING_OFFERED ? FA_RULING_AWAITED : referral->stage;
    pthread_mutex_unlock(&run->lock);
    if (!ruling) {
        return;
    }
    if (why_lost) {
        *ruling->why_lost = *why_lost;
        event_active(ruling->settled, 0, 0);
        fa_host_announce(run->host);
        return;
    }
    ruling->position = 1;
    event_active(ruling->settled, 0, 0);
    while (sem_wait(&ruling->released) != 0 && errno == EINTR) {
    }
    fa_request_free(ruling->request);
    fa_update_free(ruling);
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

Fedagg__Store__Event *fa_ruling_annotate(fa_referral *referral, Fedagg__Store__Event *event, fa_error *err)
{
    if (!event || event->round->summary->round != referral->round) {
        return event;
    }
    fa_metric_map metrics;
    Fedagg__V1__RoundSummary summary = *event->round->summary;
    merge_metrics(&referral->metrics, &summary, &metrics);
    Fedagg__Store__Round record = *event->round;
    record.summary = &summary;
    record.ruling_hash = referral->header_hash;
    record.ruling_digest = fa_digest_as_bytes(&referral->digest);
    Fedagg__Store__Event annotated = *event;
    annotated.round = &record;
    Fedagg__Store__Event *copy = fa_record_copy(&annotated.base, err);
    fedagg__store__event__free_unpacked(event, NULL);
    return copy;
}

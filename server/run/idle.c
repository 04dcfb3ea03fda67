/* What an idle run gives back to the system. Buffers and sums are kept from one update to the next, because
 * fresh pages cost about as much as a fold; but clients may train for hours. */
#include <malloc.h>

#include "core/clock.h"
#include "core/pager.h"
#include "server/round/eligibility.h"
#include "server/run/internal.h"

static bool holds_a_sum(const fa_aggregate *aggregate)
{
    for (size_t i = 0; i < aggregate->schema->count; i++) {
        if (aggregate->tensors[i].has_sum) {
            return true;
        }
    }
    return false;
}

void fa_run_drop_stale_uploads(fa_run *run)
{
    const fa_round *round = &run->round;
    pthread_mutex_lock(&run->lock);
    uint64_t oldest =
        round->state == FA_ROUND_FINISHED ? UINT64_MAX : fa_round_oldest_taken(round, round->version + 1);
    pthread_mutex_unlock(&run->lock);
    fa_resumable_evict(&run->resumable_uploads, 0, oldest);
}

void fa_run_rest(fa_run *run)
{
    fa_run_drop_stale_uploads(run); /* one may have broken off just as its round ended */
    const fa_aggregate *aggregate = &run->combiner.aggregate;
    if (!run->publisher.next.notes && !holds_a_sum(aggregate)) {
        fa_pager_discard(aggregate->sums, aggregate->schema->sum_bytes);
    }
    fa_publisher_drop_file(run);
    fa_budget_drop_spares(run->slot->budget, FA_REST_AFTER);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* Publishing a version of the parent's. It goes the way of any other, so the version's rename commits it
 * with all its records: one for the round at hand, and one for each that the relay has missed since. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "server/relay/following.h"
#include "server/relay/relay.h"

#define ABSENT "absent"

static const char *const outcome_names[] = {[FA_OUTCOME_COUNTED] = "counted",
                                            [FA_OUTCOME_UNCONFIRMED] = "unconfirmed",
                                            [FA_OUTCOME_LATE] = "late",
                                            [FA_OUTCOME_DISCARDED] = "discarded"};

static bool is_dropped(fa_outcome outcome)
{
    return outcome == FA_OUTCOME_LATE || outcome == FA_OUTCOME_DISCARDED;
}

void fa_arrival_free(fa_arrival *arrival)
{
    if (!arrival) {
        return;
    }
    for (size_t i = 0; i < arrival->earlier_count; i++) {
        fedagg__store__event__free_unpacked(arrival->earlier[i], NULL);
    }
    fa_model_free(arrival->changes);
    free(arrival);
}

void fa_following_deliver(fa_run *run, fa_arrival *arrival)
{
    pthread_mutex_lock(&run->lock);
    run->following->arrival = arrival;
    if (run->following->is_folded) {
        fa_fold_worker_close_round(&run->fold_worker);
    } else {
        fa_coordinator_step(run, (fa_event){FA_EVENT_SET_ENDING, .ending = FA_ENDING_DISCARDED}, NULL);
    }
    pthread_mutex_unlock(&run->lock);
    fa_coordinator_tick(-1, 0, run);
}

bool fa_following_has_version(fa_run *run)
{
    pthread_mutex_lock(&run->lock);
    run->following->is_folded = true;
    bool has_version = run->following->arrival != NULL;
    pthread_mutex_unlock(&run->lock);
    fa_relay_wake(run->host->relay);
    return has_version;
}

/* ---- The values */

static bool take_values(fa_run *run, fa_arrival *arrival, fa_publication *next, fa_error *err)
{
    const fa_schema *schema = run->schema;
    next->notes = malloc(schema->count * sizeof *next->notes);
    if (!next->notes) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < schema->count; i++) {
        const fa_entry *entry = &schema->entries[i];
        const fa_tensor *tensor = fa_model_find(arrival->changes, entry->tensor->name);
        next->notes[i] = run->newest->notes[i];
        if (tensor && !entry->frozen && entry->bytes > 0) {
            const void *values = memcpy(schema->values + entry->offset, tensor->values, entry->bytes);
            next->notes[i] =
                (fa_tensor_notes){entry->peak ? fa_peak_of(entry->peak, values, entry->elements) : 0,
                                  .changed_in = next->number};
        }
    }
    fa_model_free(arrival->changes);
    arrival->changes = NULL;
    next->combined = true;
    return true;
}

/* ---- The records */

/* `own` is what an ordinary daemon would record of the round at hand. A round that counted for nothing has no
 * ledger, as after a rollback. */
static Fedagg__Store__Event *record_of(const fa_run *run, const Fedagg__Store__Event *own, uint64_t number,
                                       fa_error *err)
{
    Fedagg__Store__Event event = *own;
    Fedagg__Store__Round round = *own->round;
    Fedagg__V1__RoundSummary summary = *round.summary;
    fa_outcome outcome = run->following->arrival->outcome;
    uint64_t updates = number == summary.round ? summary.accepted : 0;
    if (updates == 0 || is_dropped(outcome)) {
        fedagg__v1__round_summary__init(&summary);
        summary.round = number;
        summary.discarded = updates;
        if (number == own->round->summary->round) {
            summary.missing = own->round->summary->missing;
            summary.n_missing = own->round->summary->n_missing;
            summary.missing_count = own->round->summary->missing_count;
        }
        round.ledger_bytes = 0;
    } else { /* a start closes a sealed round as an admin would */
        summary.closed_by_admin = run->controller.controls->closed_round == number;
        summary.timed_out = !summary.closed_by_admin && updates < run->config.aggregate.clients_per_round;
    }
    summary.upstream = (char *)(updates > 0 ? outcome_names[outcome] : ABSENT);
    round.summary = &summary;
    event.round = &round;
    return fa_record_copy(&event.base, err);
}

/* Of a long absence, only the end is recorded. */
static bool describe_earlier(const fa_run *run, fa_arrival *arrival, const Fedagg__Store__Event *own,
                             fa_error *err)
{
    size_t count = fa_min(arrival->number - run->newest->number - 1, FA_COUNT(arrival->earlier));
    for (size_t i = arrival->earlier_count; i < count; i = ++arrival->earlier_count) {
        arrival->earlier[i] =
            record_of(run, own, i == 0 ? run->newest->number + 1 : arrival->number - count + i, err);
        if (!arrival->earlier[i]) {
            return false;
        }
    }
    return true;
}

static bool describe(fa_run *run, fa_arrival *arrival, fa_publication *next, fa_error *err)
{
    if (!fa_publish_describe(run, next, err)) {
        return false;
    }
    Fedagg__Store__Event *own = next->record;
    next->record =
        describe_earlier(run, arrival, own, err) ? record_of(run, own, arrival->number, err) : NULL;
    fedagg__store__event__free_unpacked(own, NULL);
    return next->record != NULL;
}

bool fa_following_prepare(fa_run *run, fa_error *err)
{
    fa_arrival *arrival = run->following->arrival;
    fa_publication *next = &run->publication;
    next->number = arrival->number;
    bool ok = (next->combined || take_values(run, arrival, next, err)) &&
              (next->record || describe(run, arrival, next, err));
    while (ok && arrival->recorded < arrival->earlier_count) {
        ok = fa_history_append(&run->history, arrival->earlier[arrival->recorded], err);
        arrival->recorded += ok;
    }
    return ok;
}

/* ---- The next round */

static void report(const fa_run *run, const fa_arrival *arrival, const Fedagg__V1__RoundSummary *own)
{
    if (own->accepted > 0 && arrival->outcome == FA_OUTCOME_UNCONFIRMED) {
        fa_log(FA_LOG_WARNING, "the parent no longer knows whether it counted round %" PRIu64, own->round);
    } else if (own->discarded > 0) {
        fa_log(FA_LOG_WARNING,
               "the parent %s, so this site's %" PRIu64 " update%s for round %" PRIu64 " did not count",
               arrival->outcome == FA_OUTCOME_LATE ? "went on without this relay" : "discarded its round",
               own->discarded, own->discarded == 1 ? "" : "s", own->round);
    }
    if (own->accepted > 0 && own->round == arrival->number) {
        fa_report_published(own, run);
    } else {
        fa_log(FA_LOG_INFO, "caught up with the parent's version %" PRIu64, arrival->number);
    }
}

bool fa_following_advance(fa_run *run, const Fedagg__Store__Event *record)
{
    fa_following *following = run->following;
    fa_arrival *arrival = following->arrival;
    report(run, arrival, (arrival->earlier_count > 0 ? arrival->earlier[0] : record)->round->summary);
    for (size_t i = 0; i < arrival->earlier_count; i++) {
        fa_history_remember(&run->history, arrival->earlier[i]);
    }
    arrival->earlier_count = 0;
    bool drops_updates = is_dropped(arrival->outcome);
    fa_arrival_free(arrival);
    following->arrival = NULL;
    following->is_folded = false;
    fa_relay_wake(run->host->relay);
    return drops_updates;
}

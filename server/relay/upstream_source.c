/* A relay may skip versions of its parent's. So the history gets one record for the relay's current round,
 * and one for each round that it has missed since. */
#include "server/relay/upstream_source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/pager.h"
#include "server/model/delta.h"
#include "server/store/delta.h"

static const char *const outcome_names[] = {[FA_OUTCOME_COUNTED] = "counted",
                                            [FA_OUTCOME_UNCONFIRMED] = "unconfirmed",
                                            [FA_OUTCOME_LATE] = "late",
                                            [FA_OUTCOME_DISCARDED] = "discarded"};

static fa_outcome outcome_of(const fa_next_version *next)
{
    return ((const fa_upstream_version *)next->source.context)->outcome;
}

static bool produce(fa_next_version *next, fa_error *err)
{
    (void)err;
    fa_upstream_version *version = next->source.context;
    const fa_schema *schema = next->schema;
    for (size_t i = 0; i < schema->count; i++) {
        const fa_entry *entry = &schema->entries[i];
        const fa_tensor *tensor = fa_model_find(version->changes, entry->tensor->name);
        if (tensor && !entry->frozen && entry->bytes > 0) {
            char *values = schema->values + entry->offset;
            fa_pager_copy(values, tensor->values, entry->bytes);
            next->notes[i] =
                (fa_tensor_notes){entry->peak ? fa_peak_of(entry->peak, values, entry->elements) : 0,
                                  .changed_in = next->number};
        }
    }
    fa_model_free(version->changes);
    version->changes = NULL;
    return true;
}

typedef struct {
    const fa_upstream_version *version;
    const fa_next_version *next;
    size_t index;  /* of the delta in the chain */
    char *cleared; /* the part of a tensor that has not changed */
    uint64_t cleared_bytes;
} chain_reader;

static const void *part_of_chain(void *context, const fa_entry *entry, fa_error *err)
{
    chain_reader *self = context;
    const fa_tensor *chain = fa_model_find(self->version->deltas, entry->tensor->name);
    if (chain && fa_tensor_dense_bytes(chain) == self->version->delta_count * entry->delta_bytes) {
        return (const char *)chain->values + self->index * entry->delta_bytes;
    }
    if (self->next->notes[entry - self->next->schema->entries].changed_in == self->next->number) {
        fa_fail(err, FA_MALFORMED, "the parent sent no deltas that fit tensor '%s'", entry->tensor->name);
        return NULL;
    }
    fa_pager_free(self->cleared, self->cleared_bytes);
    self->cleared_bytes = entry->delta_bytes;
    self->cleared = fa_pager_allocate(self->cleared_bytes, err);
    if (self->cleared) {
        fa_delta_clear_part(entry, self->cleared);
    }
    return self->cleared;
}

/* The deltas of versions that the relay has skipped are stored too, since its sites have skipped the same. */
static bool save_deltas(fa_next_version *next, const fa_state *state, fa_error *err)
{
    chain_reader reader = {next->source.context, next};
    size_t count = next->number - next->round + 1;
    bool is_chain = reader.version->deltas && reader.version->delta_count == count;
    bool ok = true;
    for (; ok && is_chain && reader.index < count; reader.index++) {
        ok = fa_delta_save(state, next->schema, next->round + reader.index, part_of_chain, &reader, err);
    }
    fa_pager_free(reader.cleared, reader.cleared_bytes);
    return ok;
}

/* `own` is what a standalone daemon would record of the current round. A round that did not count has no
 * ledger, as after a rollback. */
static bool add_record(fa_next_version *next, const Fedagg__Store__Round *own, uint64_t number, fa_error *err)
{
    Fedagg__Store__Round record = *own;
    Fedagg__V1__RoundSummary summary = *own->summary;
    uint64_t updates = number == next->round ? summary.accepted : 0;
    if (updates == 0 || next->source.drops_updates) {
        fedagg__v1__round_summary__init(&summary);
        summary.round = number;
        summary.discarded = updates;
        if (number == next->round) {
            summary.missing = own->summary->missing;
            summary.n_missing = own->summary->n_missing;
            summary.missing_count = own->summary->missing_count;
        }
        record.ledger_bytes = 0;
    } else {
        summary.timed_out =
            !summary.closed_by_admin && updates < fa_run_options_of(next->run)->aggregate.clients_per_round;
    }
    summary.upstream = (char *)(updates > 0 ? outcome_names[outcome_of(next)] : "absent");
    record.summary = &summary;
    return fa_next_version_add_record(next, &record, err);
}

/* After a long absence, only the last of the missed rounds are recorded. */
static bool add_records(fa_next_version *next, Fedagg__Store__Round *own, fa_error *err)
{
    uint64_t missed = fa_min(next->number - next->round, FA_COUNT(next->records) - 1);
    bool ok = add_record(next, own, next->round, err);
    for (uint64_t number = next->number - missed + 1; ok && number <= next->number; number++) {
        ok = add_record(next, own, number, err);
    }
    return ok;
}

static bool describe(fa_next_version *next, fa_error *err)
{
    return fa_next_version_describe(next, add_records, err);
}

static void announce(fa_next_version *next)
{
    fa_outcome outcome = outcome_of(next);
    const Fedagg__V1__RoundSummary *own = next->records[0]->round->summary;
    if (own->accepted > 0 && outcome == FA_OUTCOME_UNCONFIRMED) {
        fa_log(FA_LOG_WARNING, "the parent no longer knows whether it counted round %" PRIu64, own->round);
    } else if (own->discarded > 0) {
        fa_log(FA_LOG_WARNING,
               "the parent %s, so this site's %" PRIu64 " update%s for round %" PRIu64 " did not count",
               outcome == FA_OUTCOME_LATE ? "went on without this relay" : "discarded its round",
               own->discarded, own->discarded == 1 ? "" : "s", own->round);
    }
    if (own->accepted > 0 && own->round == next->number) {
        fa_report_version(own, next->run);
    } else {
        fa_log(FA_LOG_INFO, "caught up with the parent's version %" PRIu64, next->number);
    }
}

static void release(fa_next_version *next)
{
    fa_upstream_version *version = next->source.context;
    fa_model_free(version->changes);
    fa_model_free(version->deltas);
    free(version);
}

bool fa_upstream_source_supply(fa_run *run, const fa_upstream_version *version, fa_error *err)
{
    fa_upstream_version *copy = malloc(sizeof *copy);
    if (!copy) {
        return fa_fail_memory(err);
    }
    *copy = *version;
    bool is_dropped = version->outcome == FA_OUTCOME_LATE || version->outcome == FA_OUTCOME_DISCARDED;
    fa_publisher_supply(run, (fa_version_source){.produce = produce,
                                                 .describe = describe,
                                                 .save_deltas = save_deltas,
                                                 .announce = announce,
                                                 .release = release,
                                                 .context = copy,
                                                 .number = version->number,
                                                 .drops_updates = is_dropped});
    return true;
}

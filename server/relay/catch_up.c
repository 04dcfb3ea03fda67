/* Fetching a version from the parent. Only the tensors that have changed travel, and the version's digest
 * vouches for the whole. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "server/relay/internal.h"

/* Hashes the version that the relay would publish. The schema's values stand still until there is an arrival.
 */
static bool check(const fa_schema *schema, const fa_arrival *arrival, fa_digest digest, fa_error *err)
{
    fa_hasher *hasher = fa_hasher_create(err);
    if (!hasher) {
        return false;
    }
    bool fits = true;
    for (const fa_entry *entry = schema->entries; fits && entry < schema->entries + schema->count; entry++) {
        const fa_tensor *changed =
            entry->frozen ? NULL : fa_model_find(arrival->changes, entry->tensor->name);
        fits = !changed || fa_tensor_dense_bytes(changed) == entry->bytes;
        if (fits && entry->bytes > 0) {
            fa_hasher_add(hasher, changed ? changed->values : schema->values + entry->offset, entry->bytes);
        }
    }
    fits = fits && fa_digest_equal(fa_hasher_digest(hasher), digest);
    fa_hasher_free(hasher);
    return fits || fa_fail(err, FA_DIGEST_MISMATCH, "its version %" PRIu64 " does not fit this relay's model",
                           arrival->number);
}

static bool fetch(fa_relay *relay, fa_arrival *arrival, fa_error *err)
{
    fa_run *run = relay->service->run;
    fa_digest digest;
    arrival->changes =
        fa_parent_pull_since(relay->parent, arrival->number, fa_run_summarize(run).version, &digest, err);
    if (!arrival->changes || check(run->schema, arrival, digest, err)) {
        return arrival->changes != NULL;
    }
    fa_model_free(arrival->changes); /* a parent that was restored from a backup has another past */
    arrival->changes = fa_parent_pull(relay->parent, arrival->number, &digest, err);
    return arrival->changes && check(run->schema, arrival, digest, err);
}

bool fa_catch_up(fa_relay *relay, const Fedagg__V1__Status *parent, fa_error *err)
{
    fa_run *run = relay->service->run;
    fa_relay_set_state(relay, "fetching");
    fa_arrival *arrival = calloc(1, sizeof *arrival);
    if (!arrival) {
        return fa_fail_memory(err);
    }
    arrival->number = parent->version;
    if (!fa_delivery_conclude(relay, parent, &arrival->outcome, err) || !fetch(relay, arrival, err)) {
        fa_arrival_free(arrival);
        return false;
    }
    fa_following_deliver(run, arrival);
    relay->delivery = (fa_delivery){0};
    fa_relay_note(relay, &relay->refusal, NULL);
    while (fa_run_summarize(run).version < parent->version) {
        if (!fa_relay_rest(relay, FA_SECOND)) {
            return fa_fail(err, FA_CANCELLED, "the relay is stopping");
        }
    }
    return true;
}

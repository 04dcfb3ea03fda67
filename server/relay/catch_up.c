/* Fetching a version from the parent. Only the tensors that have changed travel, and the version's digest
 * vouches for the whole. */
#include <inttypes.h>

#include "core/clock.h"
#include "server/relay/internal.h"

/* Hashes the version that the relay would publish. The schema's values do not change until it is supplied. */
static bool check(const fa_schema *schema, const fa_upstream_version *version, fa_digest digest,
                  fa_error *err)
{
    fa_hasher *hasher = fa_hasher_create(err);
    if (!hasher) {
        return false;
    }
    bool fits = true;
    for (const fa_entry *entry = schema->entries; fits && entry < schema->entries + schema->count; entry++) {
        const fa_tensor *changed =
            entry->frozen ? NULL : fa_model_find(version->changes, entry->tensor->name);
        fits = !changed || fa_tensor_dense_bytes(changed) == entry->bytes;
        if (fits && entry->bytes > 0) {
            fa_hasher_add(hasher, changed ? changed->values : schema->values + entry->offset, entry->bytes);
        }
    }
    fits = fits && fa_digest_equal(fa_hasher_digest(hasher), digest);
    fa_hasher_free(hasher);
    return fits || fa_fail(err, FA_DIGEST_MISMATCH, "its version %" PRIu64 " does not fit this relay's model",
                           version->number);
}

static bool fetch(fa_relay *relay, fa_upstream_version *version, fa_error *err)
{
    fa_run *run = relay->slot->run;
    fa_digest digest;
    fa_wanted changes = {
        .version = version->number, .has_since = true, .since = fa_run_summarize(run).version};
    version->changes = fa_parent_pull(&relay->parent, changes, &digest, err);
    if (!version->changes || check(fa_run_schema(run), version, digest, err)) {
        return version->changes != NULL;
    }
    fa_model_free(version->changes); /* a parent that was restored from a backup has another past */
    version->changes = fa_parent_pull(&relay->parent, (fa_wanted){.version = version->number}, &digest, err);
    return version->changes && check(fa_run_schema(run), version, digest, err);
}

bool fa_catch_up(fa_relay *relay, const Fedagg__V1__Status *parent, fa_error *err)
{
    fa_run *run = relay->slot->run;
    fa_relay_set_state(relay, "fetching");
    fa_upstream_version version = {.number = parent->version};
    if (!fa_delivery_conclude(relay, parent, &version.outcome, err) || !fetch(relay, &version, err) ||
        !fa_upstream_source_supply(run, &version, err)) {
        fa_model_free(version.changes);
        return false;
    }
    relay->delivery = (fa_delivery){0};
    fa_relay_note_error(relay, &relay->refusal, NULL);
    while (fa_run_summarize(run).version < parent->version) {
        if (!fa_relay_sleep(relay, FA_SECOND)) {
            return fa_fail(err, FA_CANCELLED, "the relay is stopping");
        }
    }
    return true;
}

/* Fetching a version from the parent. Only the tensors that have changed travel, as deltas if the parent
 * offers them, and the version's digest vouches for the whole. */
#include <inttypes.h>

#include "core/clock.h"
#include "core/pager.h"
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

static bool append(void *context, const void *values, uint64_t size, fa_error *err)
{
    (void)err;
    char **next = context;
    fa_pager_copy(*next, values, size);
    *next += size;
    return true;
}

/* Writes the new values of a tensor that came, in either form. */
static bool rebuild_tensor(const fa_schema *schema, const fa_fetched *fetched, const fa_tensor *sent,
                           char **next, fa_error *err)
{
    fa_chain chain;
    if (!fa_fetched_chain(fetched, sent->name, &chain)) {
        return append(next, sent->values, fa_tensor_dense_bytes(sent), err);
    }
    const fa_tensor_name *own = fa_schema_find(schema, chain.tensor, err);
    if (!own || own->entry->tensor->dtype != chain.tensor->dtype ||
        !fa_tensor_same_shape(own->entry->tensor, chain.tensor)) {
        return fa_fail(err, FA_DIGEST_MISMATCH, "its deltas of tensor '%s' do not fit this relay's model",
                       sent->name);
    }
    return fa_chain_rebuild(&chain, schema->values + own->entry->offset, append, next, err);
}

/* Gives `changes` the tensors of a download that has deltas, with their new values. */
static bool rebuild(const fa_schema *schema, const fa_fetched *fetched, fa_model *changes, fa_error *err)
{
    const fa_tensor *sent = fa_model_tensors(fetched->model);
    size_t count = fa_model_count(fetched->model);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = fa_model_add(changes, fa_model_find(fetched->listed, sent[i].name), err);
    }
    char *next = ok ? fa_model_allocate(changes, err) : NULL;
    ok = next != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        ok = rebuild_tensor(schema, fetched, &sent[i], &next, err);
    }
    return ok;
}

/* Moves the download's values into the version. */
static bool take(const fa_schema *schema, fa_fetched *fetched, fa_upstream_version *version, fa_error *err)
{
    bool ok = true;
    version->delta_count = fetched->delta_count;
    if (fetched->delta_count > 0) {
        version->changes = fa_model_create(err);
        ok = version->changes && rebuild(schema, fetched, version->changes, err);
        version->deltas = fetched->model;
    } else {
        version->changes = fetched->model;
    }
    fetched->model = NULL;
    return ok;
}

static void drop_values(fa_upstream_version *version)
{
    fa_model_free(version->changes);
    fa_model_free(version->deltas);
    *version = (fa_upstream_version){version->number, .outcome = version->outcome};
}

static bool fetch_as(fa_relay *relay, fa_wanted wanted, fa_upstream_version *version, fa_error *err)
{
    const fa_schema *schema = fa_run_schema(relay->slot->run);
    fa_fetched fetched;
    bool ok = fa_parent_pull(&relay->parent, wanted, &fetched, err) && take(schema, &fetched, version, err) &&
              check(schema, version, fetched.digest, err);
    fa_fetched_clear(&fetched);
    return ok;
}

/* A parent that was restored from a backup has another past, and then only the whole version fits. */
static bool fetch(fa_relay *relay, fa_upstream_version *version, fa_error *err)
{
    fa_wanted changes = {.version = version->number,
                         .has_since = true,
                         .since = fa_run_summarize(relay->slot->run).version,
                         .takes_deltas = true};
    if (fetch_as(relay, changes, version, err)) {
        return true;
    }
    if (err->code != FA_DIGEST_MISMATCH) {
        return false;
    }
    if (version->delta_count > 0) {
        fa_log(FA_LOG_WARNING,
               "version %" PRIu64 " could not be rebuilt from the parent's deltas, so all of it is fetched",
               version->number);
    }
    drop_values(version);
    return fetch_as(relay, (fa_wanted){.version = version->number}, version, err);
}

bool fa_catch_up(fa_relay *relay, const Fedagg__V1__Status *parent, fa_error *err)
{
    fa_run *run = relay->slot->run;
    fa_relay_set_state(relay, "fetching");
    fa_upstream_version version = {.number = parent->version};
    if (!fa_delivery_conclude(relay, parent, &version.outcome, err) || !fetch(relay, &version, err) ||
        !fa_upstream_source_supply(run, &version, err)) {
        drop_values(&version);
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

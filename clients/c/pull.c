/* The kinds of pull. One since a held model fetches the version's outline and then what has changed, as
 * deltas if the run offers them. It takes the rest from that model. Nothing says that the model is still as
 * it was pulled, so the version's digest has the last word. */
#include "clients/c/pull.h"

#include <stdlib.h>
#include <string.h>

#include "clients/c/download.h"
#include "clients/c/secure/state.h"
#include "core/checked.h"
#include "core/files/hf/files.h"
#include "core/pager.h"

void fa_client_keep_roles(fa_client *client, fa_fetched *fetched)
{
    fa_fetched_clear(&client->known);
    client->known = *fetched;
    *fetched = (fa_fetched){0};
}

/* A program finds a tied tensor under whichever name it has for it. */
static bool add_tied_names(const fa_fetched *fetched, fa_error *err)
{
    for (size_t i = 0; i < fa_model_count(fetched->listed); i++) {
        const fa_tensor *original = fa_fetched_original(fetched, i);
        if (original) {
            fa_tensor tensor = *original;
            tensor.name = fa_model_tensors(fetched->listed)[i].name;
            if (!fa_model_add(fetched->model, &tensor, err)) {
                return false;
            }
        }
    }
    return true;
}

/* Leaves `fetched` empty. */
static fa_model *take_model(fa_client *client, fa_fetched *fetched, bool is_whole, fa_error *err)
{
    fa_model *model = NULL;
    if ((!is_whole || fa_secure_note_pull(client->secure, fetched, err)) && add_tied_names(fetched, err)) {
        model = fetched->model;
        fetched->model = NULL;
        client->pulled_run = fetched->run;
        client->pulled_version = fetched->version;
    }
    if (model && is_whole) {
        fa_client_keep_roles(client, fetched);
    }
    fa_fetched_clear(fetched);
    return model;
}

static bool check_none_withheld(const fa_fetched *fetched, fa_error *err)
{
    for (size_t i = 0; i < fa_model_count(fetched->listed); i++) {
        if (fetched->details[i].withheld) {
            return fa_fail(err, FA_NOT_FOUND, "tensor '%s' is local, and only the sites have its values",
                           fa_model_tensors(fetched->listed)[i].name);
        }
    }
    return true;
}

/* `bytes` is optional, and grows by the bytes of tensors that came. */
static fa_model *fetch_model(fa_client *client, const fa_wanted *wanted, uint64_t *bytes, fa_error *err)
{
    fa_fetched fetched;
    if (!fa_client_download(client, wanted, &fetched, err)) {
        return NULL;
    }
    if (wanted->name_count > 0 && !check_none_withheld(&fetched, err)) {
        fa_fetched_clear(&fetched);
        return NULL;
    }
    if (bytes) {
        *bytes += fa_model_bytes(fetched.model);
    }
    return take_model(client, &fetched, wanted->name_count == 0 && !wanted->has_since, err);
}

fa_model *fa_client_pull(fa_client *client, uint64_t version, fa_error *err)
{
    return fetch_model(client, &(fa_wanted){&client->run, version}, NULL, err);
}

fa_model *fa_client_pull_into(fa_client *client, uint64_t version, void *memory, uint64_t capacity,
                              fa_error *err)
{
    if (!memory || (uintptr_t)memory % sizeof(uint64_t) != 0) {
        fa_fail(err, FA_INVALID, "expected memory that is aligned to 8 bytes, got %p", memory);
        return NULL;
    }
    return fetch_model(client, &(fa_wanted){&client->run, version, .memory = memory, .capacity = capacity},
                       NULL, err);
}

fa_model *fa_client_pull_tensors(fa_client *client, uint64_t version, const char *const *names, size_t count,
                                 fa_error *err)
{
    if (count == 0) {
        fa_fail(err, FA_INVALID, "no tensor is named");
        return NULL;
    }
    return fetch_model(client, &(fa_wanted){&client->run, version, names, count}, NULL, err);
}

/* ---- The outline */

const fa_outline *fa_client_outline(fa_client *client, uint64_t version, fa_error *err)
{
    fa_fetched *fetched = &client->outlined;
    fa_fetched_clear(fetched);
    if (!fa_client_download(client, &(fa_wanted){&client->run, version, .header_only = true}, fetched, err)) {
        return NULL;
    }
    client->outline = (fa_outline){fetched->run.text, fetched->version, fetched->listed,
                                   fetched->roles,    fetched->details, fetched->statistics_unknown};
    return &client->outline;
}

bool fa_outline_ignores(const fa_outline *outline, const char *name)
{
    const fa_tensor *tensor = fa_model_find(outline->model, name);
    const fa_tensor_role *role = tensor ? &outline->roles[tensor - fa_model_tensors(outline->model)] : NULL;
    return role && (role->frozen || role->local);
}

bool fa_outline_may_compress(const fa_outline *outline, const char *name)
{
    const fa_tensor *tensor = fa_model_find(outline->model, name);
    return !outline->statistics_unknown &&
           !(tensor && outline->details[tensor - fa_model_tensors(outline->model)].statistic);
}

/* ---- Since a held model. FA_WRONG_BASE says that the model is of no use, which is not a failure. */

static bool find_held_version(const fa_model *held, const fa_run_id *run, uint64_t *version, fa_error *err)
{
    const char *held_run = fa_model_get_metadata(held, FA_META_RUN);
    const char *text = fa_model_get_metadata(held, FA_META_VERSION);
    if (!held_run || !text || strcmp(held_run, run->text) != 0) {
        return fa_fail(err, FA_WRONG_BASE, "the held model was not pulled from this run");
    }
    *version = strtoull(text, NULL, 10);
    return true;
}

/* Gives the outline's model the metadata, and the tensors that a whole download has bytes for. */
static bool lay_out(const fa_fetched *outline, fa_error *err)
{
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(outline->listed, &count);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = fa_model_set_metadata(outline->model, pairs[i].key, pairs[i].value, err);
    }
    for (size_t i = 0; ok && i < fa_model_count(outline->listed); i++) {
        ok = outline->details[i].tied_to || outline->details[i].withheld ||
             fa_model_add(outline->model, &fa_model_tensors(outline->listed)[i], err);
    }
    return ok;
}

/* Puts a version together from a held model and a download. */
typedef struct {
    fa_client *client;
    const fa_pull_request *request;
    fa_fetched *outline;
    uint64_t since;
    uint64_t *fetched;
    bool had_deltas; /* in the last download */

    char *memory, *next; /* if there is no sink */
    fa_hasher *hasher;
} assembly;

static bool append_values(void *context, const void *values, uint64_t bytes, fa_error *err)
{
    assembly *self = context;
    fa_sink *sink = self->request->sink;
    for (uint64_t at = 0; at < bytes; at += FA_PAGER_SLICE) {
        const char *slice = (const char *)values + at;
        size_t size = fa_min(bytes - at, FA_PAGER_SLICE);
        fa_hasher_add(self->hasher, slice, size);
        if (!sink) {
            self->next = mempcpy(self->next, slice, size);
        } else if (!sink->append(sink, slice, size, err)) {
            return false;
        }
    }
    return true;
}

/* The values that `model` has for that tensor, or NULL. */
static const void *find_values(const fa_model *model, const fa_tensor *tensor)
{
    const fa_tensor *found = fa_model_find(model, tensor->name);
    return found && fa_tensor_dense_bytes(found) == fa_tensor_dense_bytes(tensor) ? found->values : NULL;
}

static bool append_tensor(assembly *self, const fa_tensor *tensor, const fa_fetched *changes, fa_error *err)
{
    uint64_t bytes = fa_tensor_dense_bytes(tensor);
    if (bytes == 0) {
        return true;
    }
    fa_chain chain;
    bool is_delta = fa_fetched_chain(changes, tensor->name, &chain);
    if (is_delta && (chain.tensor->dtype != tensor->dtype || !fa_tensor_same_shape(chain.tensor, tensor))) {
        return fa_fail(err, FA_MALFORMED, "the server's deltas do not fit its tensor '%s'", tensor->name);
    }
    bool is_whole = !is_delta && fa_model_find(changes->model, tensor->name);
    const void *values = find_values(is_whole ? changes->model : self->request->held, tensor);
    if (!values) {
        return fa_fail(err, FA_WRONG_BASE, "the held model lacks tensor '%s'", tensor->name);
    }
    return is_delta ? fa_chain_rebuild(&chain, values, append_values, self, err)
                    : append_values(self, values, bytes, err);
}

static bool begin_values(assembly *self, fa_error *err)
{
    fa_sink *sink = self->request->sink;
    if (sink) {
        return sink->begin(sink, self->outline, err);
    }
    self->memory = self->memory ? self->memory : fa_model_allocate(self->outline->model, err);
    self->next = self->memory;
    return self->memory != NULL;
}

/* Produces the values of the outline's model. It may be called again. */
static bool assemble(assembly *self, const fa_fetched *changes, fa_error *err)
{
    const fa_model *model = self->outline->model;
    self->hasher = fa_hasher_create(err);
    bool ok = self->hasher && begin_values(self, err);
    for (size_t i = 0; ok && i < fa_model_count(model); i++) {
        ok = append_tensor(self, &fa_model_tensors(model)[i], changes, err);
    }
    ok = ok && (fa_digest_equal(fa_hasher_digest(self->hasher), self->outline->digest) ||
                fa_fail(err, FA_WRONG_BASE, "the held model has been altered since it was pulled%s",
                        self->had_deltas ? ", or a delta is damaged" : ""));
    fa_hasher_free(self->hasher);
    return ok;
}

static bool fetch_and_assemble(assembly *self, bool takes_deltas, fa_error *err)
{
    fa_wanted wanted = {&self->outline->run, self->outline->version, .has_since = true, .since = self->since,
                        .takes_deltas = takes_deltas};
    fa_fetched changes;
    if (!fa_client_download(self->client, &wanted, &changes, err)) {
        return false;
    }
    *self->fetched += fa_model_bytes(changes.model);
    self->had_deltas = changes.delta_count > 0;
    bool ok = assemble(self, &changes, err);
    fa_fetched_clear(&changes);
    return ok;
}

static bool has_every_tensor(const fa_model *held, const fa_model *model)
{
    for (size_t i = 0; i < fa_model_count(model); i++) {
        const fa_tensor *tensor = &fa_model_tensors(model)[i];
        if (fa_tensor_dense_bytes(tensor) > 0 && !find_values(held, tensor)) {
            return false;
        }
    }
    return true;
}

/* A run's tokenizer never changes, so it is fetched once. */
static bool holds_tokenizer(const fa_pull_request *request)
{
    return request->with_tokenizer && fa_hf_has_tokenizer(request->held);
}

/* A model that was trained in place is of no use for deltas, but its frozen tensors still are. */
static bool catch_up(assembly *self, fa_error *err)
{
    const fa_pull_request *request = self->request;
    if (!find_held_version(request->held, &self->outline->run, &self->since, err) ||
        !lay_out(self->outline, err) ||
        (holds_tokenizer(request) && !fa_hf_copy_tokenizer(self->outline->model, request->held, err))) {
        return false;
    }
    bool takes_deltas = self->outline->offers_deltas && has_every_tensor(request->held, self->outline->model);
    if (request->only_for_deltas && !takes_deltas) {
        return fa_fail(err, FA_WRONG_BASE, "there are no deltas for the held model");
    }
    if (fetch_and_assemble(self, takes_deltas, err)) {
        return true;
    }
    if (err->code != FA_WRONG_BASE || !self->had_deltas) {
        return false;
    }
    fa_client_notify(self->client, err, "fetching the tensors that have changed");
    return fetch_and_assemble(self, false, err);
}

static fa_model *pull_since(fa_client *client, const fa_pull_request *request, uint64_t *fetched,
                            fa_error *err)
{
    fa_fetched outline;
    fa_wanted header = {&client->run, request->version, .header_only = true,
                        .with_tokenizer = request->with_tokenizer && !holds_tokenizer(request)};
    if (!fa_client_download(client, &header, &outline, err)) {
        return NULL;
    }
    fa_error trouble;
    if (catch_up(&(assembly){client, request, &outline, .fetched = fetched}, &trouble)) {
        return take_model(client, &outline, true, err);
    }
    fa_run_id run = outline.run;
    fa_wanted whole = {&run, outline.version, .sink = request->sink,
                       .with_tokenizer = request->with_tokenizer};
    fa_fetched_clear(&outline);
    if (trouble.code != FA_WRONG_BASE) {
        *err = trouble;
        return NULL;
    }
    if (!request->only_for_deltas) {
        fa_client_notify(client, &trouble, "fetching the whole version");
    }
    return fetch_model(client, &whole, fetched, err);
}

fa_model *fa_client_pull_as(fa_client *client, const fa_pull_request *request, uint64_t *fetched,
                            fa_error *err)
{
    *fetched = 0;
    fa_wanted wanted = {&client->run,          request->version,
                        request->names,        request->name_count,
                        .sink = request->sink, .with_tokenizer = request->with_tokenizer};
    return request->held ? pull_since(client, request, fetched, err)
                         : fetch_model(client, &wanted, fetched, err);
}

fa_model *fa_client_pull_since(fa_client *client, uint64_t version, const fa_model *held, uint64_t *fetched,
                               fa_error *err)
{
    uint64_t unwanted;
    return fa_client_pull_as(client, &(fa_pull_request){version, .held = held}, fetched ? fetched : &unwanted,
                             err);
}

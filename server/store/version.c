#include "server/store/version.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/files/safetensors.h"
#include "server/store/delta.h"
#include "server/store/link.h"
#include "server/store/optimizer_state.h"

static fa_name decimal_of(uint64_t number)
{
    return fa_name_of("%" PRIu64, number);
}

static fa_version *open_file(const fa_state *state, uint64_t number, uint64_t data_bytes, fa_digest digest,
                             fa_error *err)
{
    int fd = fa_fs_open(fa_model_path(state, number).text, O_RDONLY, err);
    uint64_t size;
    if (fd < 0 || !fa_fs_size(fd, &size, err)) {
        fa_fs_close(fd);
        return NULL;
    }
    fa_version *version = malloc(sizeof *version);
    if (!version) {
        fa_fs_close(fd);
        fa_fail_memory(err);
        return NULL;
    }
    *version = (fa_version){
        .references = 1, .number = number, .fd = fd, .data_offset = size - data_bytes, .digest = digest};
    for (size_t age = 0; age < FA_MAX_DELTA_CHAIN; age++) {
        version->delta_fds[age] = -1;
    }
    return version;
}

fa_version *fa_version_save(const fa_state *state, const fa_schema *schema, uint64_t number, fa_error *err)
{
    fa_version_writer *writer = fa_version_writer_create(state, schema, number, err);
    return writer ? fa_version_complete(state, schema, number, writer, err) : NULL;
}

fa_version *fa_version_complete(const fa_state *state, const fa_schema *schema, uint64_t number,
                                fa_version_writer *writer, fa_error *err)
{
    fa_digest digest;
    return fa_version_writer_finish(writer, &digest, err)
               ? open_file(state, number, schema->bytes, digest, err)
               : NULL;
}

static bool has_metadata(const fa_model *model, const char *key, const char *expected)
{
    const char *value = fa_model_get_metadata(model, key);
    return value && strcmp(value, expected) == 0;
}

static bool fail_wrong_version(const fa_state *state, uint64_t number, fa_error *err)
{
    return fa_fail(err, FA_CORRUPT, "%s is corrupt, or is not version %" PRIu64 " of run %s",
                   fa_model_path(state, number).text, number, state->run_id.text);
}

static bool identify(const fa_state *state, fa_version *version, fa_error *err)
{
    uint64_t data_offset;
    json_t *metadata = fa_safetensors_peek_metadata(version->fd, &data_offset, err);
    if (!metadata) {
        return fa_fail_within(err, "%s", fa_model_path(state, version->number).text);
    }
    const char *run = json_string_value(json_object_get(metadata, FA_META_RUN));
    const char *number = json_string_value(json_object_get(metadata, FA_META_VERSION));
    bool ours =
        run && strcmp(run, state->run_id.text) == 0 && number &&
        strcmp(number, decimal_of(version->number).text) == 0 && data_offset == version->data_offset &&
        fa_digest_parse(json_string_value(json_object_get(metadata, FA_META_DIGEST)), &version->digest);
    json_decref(metadata);
    return ours || fail_wrong_version(state, version->number, err);
}

fa_version *fa_version_reopen(const fa_state *state, const fa_schema *schema, uint64_t number, fa_error *err)
{
    fa_version *version = open_file(state, number, schema->bytes, (fa_digest){0}, err);
    if (version && !identify(state, version, err)) {
        fa_version_release(version);
        return NULL;
    }
    return version;
}

fa_version *fa_version_open(const fa_state *state, uint64_t number, fa_model **model, fa_error *err)
{
    fa_path path = fa_model_path(state, number);
    fa_model *loaded = fa_model_load(path.text, err);
    if (!loaded) {
        return NULL;
    }
    fa_version *version = NULL;
    fa_digest digest;
    if (fa_model_count(loaded) > 0 && has_metadata(loaded, FA_META_RUN, state->run_id.text) &&
        has_metadata(loaded, FA_META_VERSION, decimal_of(number).text) &&
        has_metadata(loaded, FA_META_HEADER, fa_digest_hex(fa_model_header_digest(loaded)).text) &&
        fa_digest_parse(fa_model_get_metadata(loaded, FA_META_DIGEST), &digest)) {
        version = open_file(state, number, fa_model_bytes(loaded), digest, err);
    } else {
        fail_wrong_version(state, number, err);
    }
    if (version) {
        *model = loaded;
    } else {
        fa_model_free(loaded);
    }
    return version;
}

bool fa_version_check(const fa_version *version, const fa_state *state, const fa_model *model, fa_error *err)
{
    /* The tensors lie together, in order, in a version's file and in the schema alike. */
    return fa_digest_equal(fa_digest_of(fa_model_tensors(model)->values, fa_model_bytes(model)),
                           version->digest) ||
           fa_fail(err, FA_CORRUPT, "%s is corrupt: its tensors do not match its digest",
                   fa_model_path(state, version->number).text);
}

bool fa_version_parse_name(const char *name, uint64_t *number)
{
    return strcmp(fa_parse_file_number(name, number), ".safetensors") == 0;
}

static bool count_up_to(void *count, const char *name, fa_error *err)
{
    (void)err;
    uint64_t number;
    if (fa_version_parse_name(name, &number) && number >= *(uint64_t *)count) {
        *(uint64_t *)count = number + 1;
    }
    return true;
}

bool fa_version_find_newest(const fa_state *state, bool *found, uint64_t *number, fa_error *err)
{
    uint64_t count = 0;
    if (!fa_fs_list(state->models.text, count_up_to, &count, err)) {
        return false;
    }
    *found = count > 0;
    *number = count - *found;
    uint64_t linked;
    if (fa_link_read(state, FA_LATEST, &linked) && linked >= count) {
        return fa_fail(err, FA_CORRUPT, "%s, the newest version, is missing",
                       fa_model_path(state, linked).text);
    }
    return true;
}

static bool is_spent(const void *context, const char *name)
{
    const fa_retention *retention = context;
    uint64_t number;
    bool is_numbered = fa_version_parse_name(name, &number) || fa_delta_parse_name(name, &number);
    if (!is_numbered || number > retention->newest - retention->keep) {
        return false;
    }
    for (size_t i = 0; i < retention->spared_count; i++) {
        if (retention->spared[i] == number) {
            return false;
        }
    }
    return true;
}

typedef struct {
    const fa_state *state;
    uint64_t newest;
} pruning;

/* An optimiser's state goes only once its version has, so a crash never leaves a version without one. */
static bool is_orphan(const void *context, const char *name)
{
    const pruning *self = context;
    uint64_t number;
    return fa_optimizer_state_parse_name(name, &number) && number < self->newest &&
           access(fa_model_path(self->state, number).text, F_OK) != 0 && errno == ENOENT;
}

void fa_version_prune(const fa_state *state, const fa_retention *retention)
{
    if (retention->keep > 0 && retention->newest >= retention->keep) {
        fa_sweep(&state->models, is_spent, retention);
        fa_sweep(&state->models, is_orphan, &(pruning){state, retention->newest});
    }
}

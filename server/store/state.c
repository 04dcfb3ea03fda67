#include "server/store/state.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"

enum {
    LONGEST_ROOT = PATH_MAX - 128
};

static fa_path manifest_path(const fa_state *state)
{
    return fa_path_of("%s/run.json", state->root.text);
}

fa_path fa_model_path(const fa_state *state, uint64_t version)
{
    return fa_path_of("%s/%06" PRIu64 ".safetensors", state->models.text, version);
}

fa_path fa_history_path(const fa_state *state)
{
    return fa_path_of("%s/history.log", state->rounds.text);
}

fa_path fa_evaluations_path(const fa_state *state)
{
    return fa_path_of("%s/evaluations.log", state->rounds.text);
}

fa_path fa_ledger_path(const fa_state *state, uint64_t round)
{
    return fa_path_of("%s/%06" PRIu64 ".ledger", state->rounds.text, round);
}

fa_path fa_segment_path(const fa_state *state, uint64_t round, uint64_t segment)
{
    return fa_path_of("%s/%06" PRIu64 "-%" PRIu64 ".log", state->journal.text, round, segment);
}

fa_path fa_checkpoint_path(const fa_state *state, uint64_t round)
{
    return fa_path_of("%s/%06" PRIu64 ".checkpoint", state->journal.text, round);
}

const char *fa_parse_file_number(const char *name, uint64_t *number)
{
    char *rest;
    *number = strtoull(name, &rest, 10);
    return isdigit((unsigned char)*name) ? rest : "";
}

bool fa_parse_segment_name(const char *name, uint64_t *round, uint64_t *segment)
{
    const char *rest = fa_parse_file_number(name, round);
    return *rest == '-' && strcmp(fa_parse_file_number(rest + 1, segment), ".log") == 0;
}

/* A wrong salt would make every record look torn, so the manifest carries a digest of its other fields. */
static bool digest_manifest(json_t *manifest, fa_digest_text *hex, fa_error *err)
{
    json_object_del(manifest, "check");
    char *text = json_dumps(manifest, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text) {
        return fa_fail_memory(err);
    }
    *hex = fa_digest_hex(fa_digest_of(text, strlen(text)));
    free(text);
    return true;
}

static bool check_manifest(json_t *manifest, fa_error *err)
{
    fa_digest stated;
    bool has_check = fa_digest_parse(json_string_value(json_object_get(manifest, "check")), &stated);
    fa_digest_text actual;
    return digest_manifest(manifest, &actual, err) &&
           ((has_check && strcmp(actual.text, fa_digest_hex(stated).text) == 0) ||
            fa_fail(err, FA_CORRUPT, "it is corrupt: its fields do not match its check"));
}

static bool parse_manifest(fa_state *state, json_t *manifest, fa_error *err)
{
    json_int_t format = json_integer_value(json_object_get(manifest, "format"));
    if (format > FA_RELAY_FORMAT) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "it is in format %lld, from a newer fedagg; this one reads formats up to %d", format,
                       FA_RELAY_FORMAT);
    }
    const char *run_id;
    const char *salt;
    json_t *fixed;
    if (format < 1 ||
        json_unpack(manifest, "{s:s, s:s, s:o}", "run", &run_id, "salt", &salt, "fixed", &fixed) != 0 ||
        strlen(run_id) != sizeof state->run_id.text - 1 || !json_is_object(fixed)) {
        return fa_fail(err, FA_CORRUPT, "it is corrupt: a field is missing or wrong");
    }
    if (!check_manifest(manifest, err)) {
        return false;
    }
    memcpy(state->run_id.text, run_id, sizeof state->run_id.text);
    state->salt = strtoull(salt, NULL, 16);
    json_decref(state->fixed);
    state->fixed = json_incref(fixed);
    state->has_run = true;
    const json_t *joined = json_object_get(manifest, "relay_from");
    state->is_relay = joined != NULL;
    state->first_version = (uint64_t)json_integer_value(joined);
    return true;
}

json_t *fa_json_load(const char *path, fa_error *err)
{
    int fd = fa_fs_open(path, O_RDONLY, err);
    if (fd < 0) {
        return NULL;
    }
    json_error_t problem;
    json_t *document = json_loadfd(fd, JSON_REJECT_DUPLICATES, &problem);
    fa_fs_close(fd);
    if (!document) {
        fa_fail(err, FA_CORRUPT, "%s: it is corrupt: %s", path, problem.text);
    }
    return document;
}

bool fa_json_save(const char *path, const json_t *document, size_t flags, fa_error *err)
{
    char *text = document ? json_dumps(document, JSON_INDENT(2) | flags) : NULL;
    bool ok = text ? fa_temp_file_text(path, text, err) : fa_fail_memory(err);
    free(text);
    return ok;
}

static bool read_manifest(fa_state *state, fa_error *err)
{
    json_t *manifest = fa_json_load(manifest_path(state).text, err);
    if (!manifest) {
        return err->code == FA_NOT_FOUND;
    }
    bool ok = parse_manifest(state, manifest, err);
    json_decref(manifest);
    return ok || fa_fail_within(err, "%s", manifest_path(state).text);
}

static bool name_parts(fa_state *state, const char *path, fa_error *err)
{
    *state = (fa_state){.root = fa_path_of("%s", path),
                        .models = fa_path_of("%s/models", path),
                        .rounds = fa_path_of("%s/rounds", path),
                        .journal = fa_path_of("%s/journal", path)};
    return strlen(path) <= LONGEST_ROOT ||
           fa_fail(err, FA_INVALID, "the state directory's path is over %d bytes long", LONGEST_ROOT);
}

bool fa_state_open(fa_state *state, const char *path, fa_lock_purpose purpose, fa_error *err)
{
    if (!name_parts(state, path, err)) {
        return false;
    }
    state->lock = fa_lock_take(path, purpose, err);
    return state->lock && read_manifest(state, err);
}

bool fa_state_peek(fa_state *state, const char *path, fa_error *err)
{
    return name_parts(state, path, err) && read_manifest(state, err);
}

void fa_state_close(fa_state *state)
{
    json_decref(state->fixed);
    fa_lock_release(state->lock);
}

/* Numbered files are taken for the run's own, and could be overwritten or pruned. */
static bool refuse_numbered(void *directory, const char *name, fa_error *err)
{
    return !isdigit((unsigned char)*name) || fa_is_temp_file(NULL, name) ||
           fa_fail(err, FA_CORRUPT,
                   "%s/%s is there, but no run.json: restore that, or use another --state-dir",
                   (const char *)directory, name);
}

static bool check_unused(fa_path *directory, fa_error *err)
{
    return fa_fs_list(directory->text, refuse_numbered, directory->text, err) || err->code == FA_NOT_FOUND;
}

bool fa_state_check_unused(fa_state *state, fa_error *err)
{
    return check_unused(&state->models, err) && check_unused(&state->rounds, err) &&
           check_unused(&state->journal, err);
}

static bool write_manifest(const fa_state *state, json_t *manifest, fa_error *err)
{
    fa_digest_text check;
    return digest_manifest(manifest, &check, err) &&
           (json_object_set_new(manifest, "check", json_string(check.text)) == 0 || fa_fail_memory(err)) &&
           fa_json_save(manifest_path(state).text, manifest, 0, err);
}

static bool make_folders(const fa_state *state, fa_error *err)
{
    return fa_fs_make_directory(state->models.text, err) &&
           fa_fs_make_private_directory(state->rounds.text, err) &&
           fa_fs_make_private_directory(state->journal.text, err);
}

/* Takes the manifest, which may be NULL for want of memory. */
static bool begin(fa_state *state, json_t *manifest, fa_error *err)
{
    bool ok = (manifest || fa_fail_memory(err)) && make_folders(state, err) &&
              write_manifest(state, manifest, err) && parse_manifest(state, manifest, err);
    json_decref(manifest);
    return ok;
}

bool fa_state_begin_run(fa_state *state, json_t *fixed, fa_error *err)
{
    fa_digest_text id = state->is_id_promised ? state->run_id : fa_digest_hex(fa_digest_random());
    return begin(state,
                 json_pack("{s:i, s:s, s:s#, s:O}", "format", FA_STATE_FORMAT, "run", id.text, "salt",
                           fa_digest_hex(fa_digest_random()).text, 16, "fixed", fixed),
                 err);
}

bool fa_state_join_run(fa_state *state, json_t *fixed, const char *run_id, uint64_t version, fa_error *err)
{
    return begin(state,
                 json_pack("{s:i, s:s, s:s#, s:O, s:I}", "format", FA_RELAY_FORMAT, "run", run_id, "salt",
                           fa_digest_hex(fa_digest_random()).text, 16, "fixed", fixed, "relay_from",
                           (json_int_t)version),
                 err);
}

char *fa_state_export_run(const fa_state *state, fa_error *err)
{
    json_t *manifest = fa_json_load(manifest_path(state).text, err);
    char *text = manifest ? json_dumps(manifest, JSON_COMPACT) : NULL;
    if (manifest && !text) {
        fa_fail_memory(err);
    }
    json_decref(manifest);
    return text;
}

bool fa_state_import_run(fa_state *state, const char *text, fa_error *err)
{
    json_t *manifest = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    bool ok = parse_manifest(state, manifest, err) && make_folders(state, err) &&
              write_manifest(state, manifest, err);
    json_decref(manifest);
    state->has_run = ok;
    return ok;
}

bool fa_remove_durably(const fa_path *directory, fa_path path, fa_error *err)
{
    return fa_fs_remove(path.text, err) && fa_fs_sync_directory(directory->text, err);
}

bool fa_state_forget_run(fa_state *state, fa_error *err)
{
    state->has_run = !fa_remove_durably(&state->models, fa_model_path(state, 0), err) ||
                     !fa_remove_durably(&state->root, manifest_path(state), err);
    return !state->has_run;
}

typedef struct {
    const fa_path *directory;
    bool (*is_waste)(const void *context, const char *name);
    const void *context;
} sweep;

static bool sweep_one(void *context, const char *name, fa_error *err)
{
    (void)err;
    const sweep *self = context;
    if (self->is_waste(self->context, name)) {
        unlink(fa_path_of("%s/%s", self->directory->text, name).text);
    }
    return true;
}

void fa_sweep(const fa_path *directory, bool (*is_waste)(const void *context, const char *name),
              const void *context)
{
    fa_error ignored;
    fa_fs_list(directory->text, sweep_one, &(sweep){directory, is_waste, context}, &ignored);
}

bool fa_is_temp_file(const void *unused, const char *name)
{
    (void)unused;
    static const char *const prefixes[] = {"run.json.",     "options.json.",       "run.controls.",
                                           "run.standing.", "latest.safetensors.", "best.safetensors.",
                                           FA_ACCOUNT_FILE};
    bool ours = isdigit((unsigned char)*name);
    for (size_t i = 0; i < FA_COUNT(prefixes); i++) {
        ours |= strncmp(name, prefixes[i], strlen(prefixes[i])) == 0;
    }
    const char *suffix = strrchr(name, '.');
    return ours && suffix && strcmp(suffix, FA_TEMP_FILE_SUFFIX) == 0;
}

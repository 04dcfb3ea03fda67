#include "server/cluster/replica_id.h"

#include <unistd.h>

enum {
    REPLICA_ID_FORMAT = 1
};

static fa_path replica_id_path(const char *state_dir)
{
    return fa_path_of("%s/replica.json", state_dir);
}

static bool holds(const char *state_dir, const char *name)
{
    return access(fa_path_of("%s/%s", state_dir, name).text, F_OK) == 0;
}

bool fa_replica_id_check(const char *state_dir, bool is_replica, fa_error *err)
{
    fa_path path = replica_id_path(state_dir);
    if (access(path.text, F_OK) == 0) {
        return is_replica ||
               fa_fail(err, FA_INVALID,
                       "%s is a replica's; add --cluster, or remove %s to go on alone, with no way back",
                       state_dir, path.text);
    }
    return !is_replica || !(holds(state_dir, "run.json") || holds(state_dir, "runs.json")) ||
           fa_fail(
               err, FA_INVALID,
               "%s holds the run of a daemon on its own; give a replica a new --state-dir, and that run's "
               "newest version as its --model",
               state_dir);
}

static bool save(const fa_replica_id *replica_id, const fa_state *state, fa_error *err)
{
    char text[128];
    snprintf(text, sizeof text, "{\"format\": %d, \"id\": \"%s\", \"joined\": %s}", REPLICA_ID_FORMAT,
             replica_id->id.text, replica_id->has_joined ? "true" : "false");
    return fa_temp_file_text(replica_id_path(state->root.text).text, text, err);
}

static bool parse(fa_replica_id *replica_id, json_t *json, fa_error *err)
{
    if (json_integer_value(json_object_get(json, "format")) > REPLICA_ID_FORMAT) {
        return fa_fail(err, FA_UNSUPPORTED, "it is from a newer fedagg");
    }
    const char *text;
    int has_joined;
    fa_digest id;
    if (json_unpack(json, "{s:s, s:b}", "id", &text, "joined", &has_joined) != 0 ||
        !fa_digest_parse(text, &id)) {
        return fa_fail(err, FA_CORRUPT, "it is corrupt, or cannot be read");
    }
    *replica_id = (fa_replica_id){fa_digest_hex(id), has_joined};
    return true;
}

bool fa_replica_id_open(fa_replica_id *replica_id, const fa_state *state, fa_error *err)
{
    fa_path path = replica_id_path(state->root.text);
    if (access(path.text, F_OK) != 0) {
        *replica_id = (fa_replica_id){fa_digest_hex(fa_digest_random())};
        return save(replica_id, state, err);
    }
    json_t *json = json_load_file(path.text, JSON_REJECT_DUPLICATES, NULL);
    bool ok = parse(replica_id, json, err) || fa_fail_within(err, "%s", path.text);
    json_decref(json);
    return ok;
}

bool fa_replica_id_note_joined(fa_replica_id *replica_id, const fa_state *state, fa_error *err)
{
    replica_id->has_joined =
        replica_id->has_joined || save(&(fa_replica_id){replica_id->id, true}, state, err);
    return replica_id->has_joined;
}

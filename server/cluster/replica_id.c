#include "server/cluster/replica_id.h"

#include <string.h>
#include <unistd.h>

enum {
    BADGE_FORMAT = 1
};

static fa_path badge_path(const char *state_dir)
{
    return fa_path_of("%s/replica.json", state_dir);
}

static bool holds(const char *state_dir, const char *name)
{
    return access(fa_path_of("%s/%s", state_dir, name).text, F_OK) == 0;
}

bool fa_badge_check(const char *state_dir, bool is_replica, fa_error *err)
{
    fa_path path = badge_path(state_dir);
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

static bool save(const fa_badge *badge, const fa_state *state, fa_error *err)
{
    char text[128];
    snprintf(text, sizeof text, "{\"format\": %d, \"id\": \"%s\", \"joined\": %s}", BADGE_FORMAT,
             badge->id.text, badge->has_joined ? "true" : "false");
    return fa_draft_text(badge_path(state->root.text).text, text, err);
}

static bool parse(fa_badge *badge, json_t *json, fa_error *err)
{
    if (json_integer_value(json_object_get(json, "format")) > BADGE_FORMAT) {
        return fa_fail(err, FA_UNSUPPORTED, "it is from a newer fedagg");
    }
    const char *text;
    int has_joined;
    fa_digest id;
    if (json_unpack(json, "{s:s, s:b}", "id", &text, "joined", &has_joined) != 0 ||
        !fa_digest_parse(text, &id)) {
        return fa_fail(err, FA_CORRUPT, "it is corrupt, or cannot be read");
    }
    *badge = (fa_badge){fa_digest_hex(id), has_joined};
    return true;
}

bool fa_badge_open(fa_badge *badge, const fa_state *state, fa_error *err)
{
    fa_path path = badge_path(state->root.text);
    if (access(path.text, F_OK) != 0) {
        *badge = (fa_badge){fa_digest_hex(fa_digest_random())};
        return save(badge, state, err);
    }
    json_t *json = json_load_file(path.text, JSON_REJECT_DUPLICATES, NULL);
    bool ok = parse(badge, json, err) || fa_fail_within(err, "%s", path.text);
    json_decref(json);
    return ok;
}

bool fa_badge_note_joined(fa_badge *badge, const fa_state *state, fa_error *err)
{
    badge->has_joined = badge->has_joined || save(&(fa_badge){badge->id, true}, state, err);
    return badge->has_joined;
}

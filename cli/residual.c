/* The file is safetensors, and holds two residuals: the one from before the last counted update, and the one
 * from after it. A later round starts from the second. The same round again starts from the first, and so
 * sends the same bytes, which the server answers with the first receipt. */
#include "cli/residual.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/names.h"
#include "server/base/options/units.h"

#define BEFORE "before/"
#define AFTER "after/"

/* Not FA_META_RUN and its like, since this is no version of the model. */
#define META_RUN FA_META_PREFIX "residual.run"
#define META_CLIENT FA_META_PREFIX "residual.client"
#define META_ROUND FA_META_PREFIX "residual.round"

typedef struct {
    char text[sizeof BEFORE + FA_MAX_TENSOR_NAME];
} stored_name;

static stored_name name_under(const char *prefix, const char *name)
{
    stored_name stored;
    snprintf(stored.text, sizeof stored.text, "%s%s", prefix, name);
    return stored;
}

static bool choose_owed(fa_residual *residual, const fa_residual_owner *owner, fa_error *err)
{
    const char *run = fa_model_get_metadata(residual->stored, META_RUN);
    const char *client = fa_model_get_metadata(residual->stored, META_CLIENT);
    const char *round_text = fa_model_get_metadata(residual->stored, META_ROUND);
    uint64_t round;
    if (!run || !client || !round_text || !fa_parse_count(round_text, &round, err)) {
        return fa_fail(err, FA_INVALID, "it is not a residual that `fedagg push` wrote; name a new file");
    }
    if (strcmp(run, owner->run_id) != 0) {
        return fa_fail(err, FA_INVALID, "it is from run %.80s, not %s; delete it, or name a new file", run,
                       owner->run_id);
    }
    if (strcmp(client, owner->client) != 0) {
        return fa_fail(err, FA_INVALID, "it belongs to client '%.200s'; give each client a file of its own",
                       client);
    }
    if (owner->round < round) {
        return fa_fail(err, FA_INVALID,
                       "it has moved on to round %" PRIu64 ", and this update is for round %" PRIu64, round,
                       owner->round);
    }
    residual->stored_round = round;
    residual->owed = owner->round == round ? BEFORE : AFTER;
    return true;
}

static bool begin_next(fa_residual *residual, const fa_residual_owner *owner, fa_error *err)
{
    fa_name round = fa_name_of("%" PRIu64, owner->round);
    fa_model *next = residual->next = fa_model_create(err);
    return next && fa_model_set_metadata(next, META_RUN, owner->run_id, err) &&
           fa_model_set_metadata(next, META_CLIENT, owner->client, err) &&
           fa_model_set_metadata(next, META_ROUND, round.text, err);
}

bool fa_residual_open(fa_residual *residual, const char *file, const fa_residual_owner *owner, fa_error *err)
{
    *residual = (fa_residual){0};
    if (!fa_destination_find(file, &residual->path, err) || !begin_next(residual, owner, err)) {
        return fa_fail_within(err, "--residual");
    }
    if (access(residual->path.text, F_OK) != 0) {
        return true;
    }
    residual->stored = fa_model_load(file, err);
    if (!residual->stored) {
        return fa_fail_within(err, "--residual");
    }
    if (!choose_owed(residual, owner, err)) {
        return fa_fail_within(err, "--residual %s", file);
    }
    chmod(residual->path.text,
          S_IRUSR | S_IWUSR); /* this may fail, since some network shares have no modes */
    return true;
}

/* Whether a rollback in round `since` or later went back to before that version. */
static bool is_undone(const fa_status *status, uint64_t version, uint64_t since)
{
    for (size_t i = 0; i < status->history_count; i++) {
        const fa_round_summary *summary = status->history[i];
        if (summary->rolled_back && summary->round >= since && summary->restored_version < version) {
            return true;
        }
    }
    return false;
}

bool fa_residual_confirm(fa_residual *residual, fa_client *client, const fa_status *status, fa_error *err)
{
    if (!residual->owed || strcmp(residual->owed, AFTER) != 0 ||
        strcmp(fa_model_get_metadata(residual->stored, META_RUN), status->run_id) != 0) {
        return true;
    }
    uint64_t round = residual->stored_round;
    fa_fate fate;
    if (!fa_client_fate(client, status->run_id, round, false, &fate, err)) {
        return false;
    }
    bool is_dropped = fate.kind == FA_FATE_DROPPED || fate.kind == FA_FATE_LOST;
    if (is_undone(status, is_dropped ? round - 1 : fate.version, round)) {
        residual->owed = NULL;
    } else if (is_dropped) {
        residual->owed = BEFORE;
    }
    return true;
}

void fa_residual_close(fa_residual *residual)
{
    fa_model_free(residual->next);
    fa_model_free(residual->stored);
}

const fa_tensor *fa_residual_owed(const fa_residual *residual, const char *name)
{
    return residual->owed ? fa_model_find(residual->stored, name_under(residual->owed, name).text) : NULL;
}

/* Unless it is there already. */
static bool add_under(fa_model *model, const char *prefix, const char *name, fa_tensor tensor, fa_error *err)
{
    stored_name stored = name_under(prefix, name);
    tensor.name = stored.text;
    return fa_model_find(model, stored.text) || fa_model_add(model, &tensor, err);
}

bool fa_residual_leave(fa_residual *residual, const fa_tensor *unsent, fa_error *err)
{
    return add_under(residual->next, AFTER, unsent->name, *unsent, err);
}

bool fa_residual_save(fa_residual *residual, fa_error *err)
{
    for (size_t i = 0; residual->owed && i < fa_model_count(residual->stored); i++) {
        const fa_tensor *tensor = &fa_model_tensors(residual->stored)[i];
        size_t prefix = strlen(residual->owed);
        if (strncmp(tensor->name, residual->owed, prefix) == 0 &&
            !(add_under(residual->next, BEFORE, tensor->name + prefix, *tensor, err) &&
              add_under(residual->next, AFTER, tensor->name + prefix, *tensor, err))) {
            return false;
        }
    }
    mode_t usual = umask(S_IRWXG | S_IRWXO);
    bool saved = fa_destination_save(&residual->path, residual->next, err);
    umask(usual);
    return saved;
}

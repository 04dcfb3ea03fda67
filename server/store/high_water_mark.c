#include "server/store/high_water_mark.h"

#include <fcntl.h>
#include <inttypes.h>

typedef struct {
    uint64_t round, updates;
    fa_digest check;
} stored_mark;

static fa_path high_water_mark_path(const fa_state *state)
{
    return fa_path_of("%s/journal.witness", state->root.text);
}

static fa_digest check_of(const fa_state *state, uint64_t round, uint64_t updates)
{
    uint64_t words[] = {round, updates, state->salt};
    return fa_digest_of(words, sizeof words);
}

int fa_high_water_mark_open(const fa_state *state, fa_error *err)
{
    return fa_fs_open(high_water_mark_path(state).text, O_WRONLY | O_CREAT, err);
}

void fa_high_water_mark_note(int high_water_mark, const fa_state *state, uint64_t round, uint64_t updates)
{
    stored_mark mark = {round, updates, check_of(state, round, updates)};
    fa_error ignored;
    fa_fs_write(high_water_mark, &mark, sizeof mark, 0, &ignored);
}

bool fa_high_water_mark_remove(const fa_state *state, fa_error *err)
{
    return fa_remove_durably(&state->root, high_water_mark_path(state), err);
}

/* Leaves it empty if the file is missing or torn. */
static bool read_mark(const fa_state *state, stored_mark *mark, fa_error *err)
{
    fa_path path = high_water_mark_path(state);
    int fd = fa_fs_open(path.text, O_RDONLY, err);
    bool whole =
        fd >= 0 && (fa_fs_read(fd, mark, sizeof *mark, 0, err) || fa_fail_within(err, "%s", path.text));
    fa_fs_close(fd);
    if (!whole || !fa_digest_equal(mark->check, check_of(state, mark->round, mark->updates))) {
        *mark = (stored_mark){0};
    }
    return whole || err->code == FA_NOT_FOUND || err->code == FA_CORRUPT;
}

uint64_t fa_high_water_mark_count(const fa_state *state, uint64_t round)
{
    stored_mark mark;
    fa_error ignored;
    return read_mark(state, &mark, &ignored) && mark.round == round ? mark.updates : 0;
}

bool fa_high_water_mark_check(const fa_state *state, uint64_t round, uint64_t updates, fa_error *err)
{
    stored_mark mark;
    if (!read_mark(state, &mark, err)) {
        return false;
    }
    if (mark.round > round) {
        return fa_fail(err, FA_CORRUPT, "%s is missing, though round %" PRIu64 " has had updates",
                       fa_model_path(state, mark.round - 1).text, mark.round);
    }
    return mark.round < round || mark.updates <= updates ||
           fa_fail(err, FA_CORRUPT,
                   "%s is corrupt: it holds %" PRIu64 " of the %" PRIu64 " updates that round %" PRIu64
                   " acknowledged, so a file there is missing or cut short",
                   state->journal.text, updates, mark.updates, round);
}

/* A start refuses a journal with a hole in it. So the files go in the reverse of the order that they were
 * written in, and each removal is durable before the next. */
#include "server/store/erase.h"

#include <ctype.h>
#include <unistd.h>

#include "core/checked.h"
#include "server/store/high_water_mark.h"
#include "server/store/version.h"

typedef struct {
    uint64_t round;
    bool has_files;
    uint64_t first_segment, segment_end; /* of that round */
} journal_contents;

static bool survey(void *context, const char *name, fa_error *err)
{
    (void)err;
    journal_contents *found = context;
    uint64_t round;
    uint64_t segment;
    found->has_files |= isdigit((unsigned char)*name) != 0;
    if (fa_parse_segment_name(name, &round, &segment) && round == found->round) {
        found->first_segment = fa_min(found->first_segment, segment);
        found->segment_end = fa_max(found->segment_end, segment + 1);
    }
    return true;
}

static bool remove_numbered(void *directory, const char *name, fa_error *err)
{
    return !isdigit((unsigned char)*name) ||
           fa_fs_remove(fa_path_of("%s/%s", (const char *)directory, name).text, err);
}

static bool empty_journal(const fa_state *state, const journal_contents *found, fa_error *err)
{
    fa_path journal = state->journal;
    bool ok = fa_high_water_mark_remove(state, err);
    for (uint64_t segment = found->segment_end; ok && segment > found->first_segment; segment--) {
        ok = fa_remove_durably(&journal, fa_segment_path(state, found->round, segment - 1), err);
    }
    return ok && fa_remove_durably(&journal, fa_checkpoint_path(state, found->round), err) &&
           fa_fs_list(journal.text, remove_numbered, journal.text, err) &&
           fa_fs_sync_directory(journal.text, err);
}

bool fa_erase_open_round(const fa_state *state, fa_error *err)
{
    bool has_version;
    uint64_t newest;
    if (!fa_version_find_newest(state, &has_version, &newest, err)) {
        return false;
    }
    journal_contents found = {.round = newest + 1, .first_segment = UINT64_MAX};
    fa_path ledger = fa_ledger_path(state, found.round);
    return fa_fs_list(state->journal.text, survey, &found, err) &&
           (!found.has_files || empty_journal(state, &found, err)) &&
           (access(ledger.text, F_OK) != 0 || fa_remove_durably(&state->rounds, ledger, err));
}

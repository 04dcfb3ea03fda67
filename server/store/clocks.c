#include "server/store/clocks.h"

#include <fcntl.h>

typedef struct {
    fa_clocks clocks;
    uint64_t salt;
    fa_digest check; /* of the fields above */
} record;

static fa_digest check_of(const record *stored)
{
    return fa_digest_of(stored, offsetof(record, check));
}

static int open_file(const fa_state *state, int flags, fa_error *err)
{
    return fa_fs_open(fa_path_of("%s/" FA_CLOCKS_FILE, state->root.text).text, flags, err);
}

fa_clocks fa_clocks_load(const fa_state *state)
{
    fa_error ignored;
    record stored;
    int fd = open_file(state, O_RDONLY, &ignored);
    bool is_sound = fd >= 0 && fa_fs_read(fd, &stored, sizeof stored, 0, &ignored) &&
                    stored.salt == state->salt && fa_digest_equal(stored.check, check_of(&stored));
    fa_fs_close(fd);
    return is_sound ? stored.clocks : (fa_clocks){0};
}

bool fa_clocks_save(const fa_state *state, const fa_clocks *clocks)
{
    fa_error ignored;
    record stored = {*clocks, state->salt};
    stored.check = check_of(&stored);
    int fd = open_file(state, O_WRONLY | O_CREAT, &ignored);
    bool ok = fd >= 0 && fa_fs_write(fd, &stored, sizeof stored, 0, &ignored);
    fa_fs_close(fd);
    return ok;
}

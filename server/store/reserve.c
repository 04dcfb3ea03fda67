#include "server/store/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/digest.h"

enum {
    BASIC_BYTES = 256 << 10, /* for audit entries, and a new copy of run.controls */
    BLOCK_BYTES = 16 << 10,
};

static fa_path path_of(const fa_reserve *reserve)
{
    return fa_path_of("%s/fedagg.reserve", reserve->directory);
}

/* The list of runs is replaced whole, so there must be room for a second copy. */
static uint64_t wanted_bytes(const fa_reserve *reserve)
{
    struct stat runs;
    bool has_runs = stat(fa_path_of("%s/runs.json", reserve->directory).text, &runs) == 0;
    return BASIC_BYTES + (has_runs ? (uint64_t)runs.st_size : 0);
}

/* Not every file system has fallocate, and one that compresses would store zeros in no space. */
static bool write_block(int fd, uint64_t offset, fa_error *err)
{
    fa_digest noise[BLOCK_BYTES / sizeof(fa_digest)];
    for (size_t i = 0; i < FA_COUNT(noise); i++) {
        uint64_t seed = offset + i;
        noise[i] = fa_digest_of(&seed, sizeof seed);
    }
    return fa_fs_write(fd, noise, sizeof noise, offset, err);
}

/* With the lock. */
static void fill(fa_reserve *reserve)
{
    if (!reserve->directory || reserve->borrowers > 0 || reserve->is_whole) {
        return;
    }
    fa_error ignored;
    uint64_t size = 0;
    int fd = fa_fs_open(path_of(reserve).text, O_WRONLY | O_CREAT | O_NOFOLLOW, &ignored);
    bool ok = fd >= 0 && fa_fs_size(fd, &size, &ignored);
    for (uint64_t wanted = wanted_bytes(reserve); ok && size < wanted; size += BLOCK_BYTES) {
        ok = write_block(fd, size, &ignored);
    }
    fa_fs_close(fd);
    reserve->is_whole = ok;
}

void fa_reserve_init(fa_reserve *reserve)
{
    *reserve = (fa_reserve){0};
    pthread_mutex_init(&reserve->lock, NULL);
}

void fa_reserve_open(fa_reserve *reserve, const char *state_dir)
{
    pthread_mutex_lock(&reserve->lock);
    reserve->directory = state_dir;
    pthread_mutex_unlock(&reserve->lock);
}

void fa_reserve_borrow(fa_reserve *reserve)
{
    pthread_mutex_lock(&reserve->lock);
    if (reserve->borrowers++ == 0 && reserve->directory) {
        unlink(path_of(reserve).text);
        reserve->is_whole = false;
    }
    pthread_mutex_unlock(&reserve->lock);
}

void fa_reserve_return(fa_reserve *reserve)
{
    pthread_mutex_lock(&reserve->lock);
    reserve->borrowers--;
    fill(reserve);
    pthread_mutex_unlock(&reserve->lock);
}

void fa_reserve_top_up(fa_reserve *reserve)
{
    pthread_mutex_lock(&reserve->lock);
    fill(reserve);
    pthread_mutex_unlock(&reserve->lock);
}

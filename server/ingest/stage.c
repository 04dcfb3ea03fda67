#include "server/ingest/stage.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/pages.h"
#include "fedagg/cost.h"

enum {
    DISK_BLOCK = 4096,
    BEYOND_CACHE = 2 << 20,
    WORTH_WRITING = 4 << 20,
    LARGEST_WRITE = 32 << 20,          /* so that uploads take turns at the workers */
    WORTH_WRITING_FROM_RING = 1 << 20, /* the rest of a large ring keeps the client's window open */
    SMALLEST_DIRECT_RING = 256 << 10,  /* smaller writes are better gathered by the page cache */
    SMALLEST_UNCACHED = 4 << 20,
    SMALLEST_TIMED = 8 << 20,
    TIMED_BYTES = 1 << 20,
    SLOW_RING = 2 * TIMED_BYTES,
    DROPPED_AT_ONCE = 2 << 20,
    KEPT_BEHIND = 4 << 20, /* for the other threads of a fold */
};

#define SLOW_PACE (80 * FA_MILLISECOND) /* for TIMED_BYTES, which is about 100 Mbit/s */

fa_path fa_payload_path(const char *directory, uint64_t number)
{
    return fa_path_of("%s/%" PRIu64 FA_PAYLOAD_SUFFIX, directory, number);
}

void fa_payload_remove(fa_staging *staging, fa_payload_file file)
{
    if (file.number > 0) {
        unlink(fa_payload_path(staging->directory.text, file.number).text);
        fa_budget_return_disk(staging->budget, file.bytes);
    }
}

static fa_path path_of(const fa_stage *stage)
{
    return fa_payload_path(stage->staging->directory.text, stage->file.number);
}

fa_path fa_stage_sample_path(const fa_stage *stage)
{
    return fa_path_of("%s.sample" FA_TEMP_FILE_SUFFIX, path_of(stage).text);
}

void fa_stage_init(fa_stage *stage, fa_staging *staging)
{
    *stage = (fa_stage){.staging = staging, .fd = -1, .sample_fd = -1};
}

fa_room_answer fa_stage_reserve(fa_stage *stage, uint64_t size, uint64_t asked_at, fa_error *err)
{
    fa_staging *staging = stage->staging;
    uint64_t filed_above = staging->files_all ? 0 : staging->durable ? FA_INLINE_PAYLOAD : UINT64_MAX;
    /* Nothing would read such a payload from memory, since it is read once, when the round closes. */
    bool streams = staging->files_all && !staging->rereads && size >= SMALLEST_UNCACHED;
    fa_room_answer answer =
        streams ? fa_budget_take_streaming(staging->budget, size, &stage->room, err)
                : fa_budget_take(staging->budget, size, filed_above, asked_at, &stage->room, err);
    if (answer == FA_ROOM_GRANTED) {
        stage->size = size;
        stage->file = (fa_payload_file){stage->room.disk > 0 ? ++staging->last_file : 0, stage->room.disk};
    }
    return answer;
}

bool fa_stage_adopt_file(fa_stage *stage, fa_payload_file file, fa_error *err)
{
    stage->fd = fa_fs_open(fa_payload_path(stage->staging->directory.text, file.number).text, O_RDONLY, err);
    if (stage->fd < 0) {
        return false;
    }
    fa_budget_charge_disk(stage->staging->budget, file.bytes);
    stage->file = file;
    stage->room.is_ring = true;
    stage->size = stage->received = stage->written = file.bytes;
    return true;
}

bool fa_stage_adopt_bytes(fa_stage *stage, const void *data, uint64_t size, fa_error *err)
{
    if (size == 0) {
        return true;
    }
    /* With no capacity, the memory is outside the budget: a restart holds only a batch of small payloads. */
    stage->room.memory = malloc(size);
    if (!stage->room.memory) {
        return fa_fail_memory(err);
    }
    memcpy(stage->room.memory, data, size);
    stage->size = stage->received = size;
    return true;
}

/* An update that need not be durable may be folded before the page cache has written it at all, unless it
 * waits for the round's close. */
static bool may_bypass_cache(const fa_stage *stage)
{
    const fa_staging *staging = stage->staging;
    return stage->is_dense && (staging->durable || staging->files_all) && !staging->rereads &&
           stage->size >= SMALLEST_UNCACHED;
}

bool fa_stage_is_uncached(const fa_stage *stage)
{
    return stage->room.is_ring && stage->room.capacity >= SMALLEST_DIRECT_RING && may_bypass_cache(stage);
}

void fa_stage_watch_pace(fa_stage *stage)
{
    stage->is_timed = !stage->room.is_ring && stage->size >= SMALLEST_TIMED && may_bypass_cache(stage);
}

static void move_to_ring(fa_stage *stage)
{
    /* A ring is also the client's window, so a larger payload gets a larger one. */
    uint64_t capacity = stage->size > 16 * SLOW_RING ? 2 * SLOW_RING : SLOW_RING;
    fa_room ring;
    if (fa_budget_take_ring_for(stage->staging->budget, &stage->room, capacity, &ring)) {
        memcpy(ring.memory, stage->room.memory, stage->received);
        fa_budget_return_memory(stage->staging->budget, &stage->room);
        stage->room = ring;
    }
}

bool fa_stage_judge_pace(fa_stage *stage)
{
    if (!stage->is_timed || stage->received < TIMED_BYTES) {
        return false;
    }
    stage->is_timed = false;
    if (fa_now() - stage->first_byte_at > SLOW_PACE) {
        move_to_ring(stage);
    }
    return true;
}

uint64_t fa_stage_allowance(const fa_stage *stage)
{
    if (stage->is_timed) {
        return SLOW_RING;
    }
    return stage->room.is_ring ? fa_min(stage->size, stage->written + stage->room.capacity) : stage->size;
}

void fa_stage_append(fa_stage *stage, const void *data, size_t size)
{
    assert(size <= stage->size - stage->received);
    if (stage->received == 0 && stage->is_timed) {
        stage->first_byte_at = fa_now();
    }
    uint64_t at = stage->received % stage->room.capacity;
    size_t first = fa_min(size, stage->room.capacity - at);
    if (stage->room.is_ring ? fa_stage_is_uncached(stage) : stage->size > BEYOND_CACHE) {
        fa_pages_copy_cold(stage->room.memory + at, data, first);
        fa_pages_copy_cold(stage->room.memory, (const char *)data + first, size - first);
    } else {
        memcpy(stage->room.memory + at, data, first);
        memcpy(stage->room.memory, (const char *)data + first, size - first);
    }
    stage->received += size;
}

bool fa_stage_plan_write(fa_stage *stage)
{
    if (stage->file.number == 0 || stage->written == stage->size) {
        return false;
    }
    bool complete = stage->received == stage->size;
    uint64_t end = complete ? stage->size : stage->received - stage->received % DISK_BLOCK;
    stage->planned = fa_min(end, stage->written + LARGEST_WRITE);
    uint64_t worth = stage->room.is_ring ? WORTH_WRITING_FROM_RING : WORTH_WRITING;
    return complete || end - stage->written >= fa_min(stage->room.capacity / 2, worth);
}

/* A payload that stays in memory is read back only after a crash, so the page cache would be a wasted copy.
 * One that is read back once costs less CPU to read from the disk than to write through the cache. */
static bool open_file(fa_stage *stage, fa_error *err)
{
    stage->fd =
        fa_fs_open(path_of(stage).text, stage->written > 0 ? O_RDWR : O_RDWR | O_CREAT | O_TRUNC, err);
    if (stage->fd < 0) {
        return false;
    }
    bool bypasses = stage->room.is_ring ? fa_stage_is_uncached(stage) : !stage->staging->files_all;
    stage->direct = bypasses && fcntl(stage->fd, F_SETFL, O_DIRECT) == 0;
    return true;
}

static bool write_range(fa_stage *stage, uint64_t from, uint64_t to, fa_error *err)
{
    const char *data = stage->room.memory + from % stage->room.capacity;
    if (stage->direct) {
        if (fa_fs_write(stage->fd, data, fa_round_up(to - from, DISK_BLOCK), from, err)) {
            return true;
        }
        if (errno != EINVAL) {
            return false;
        }
        /* This file system wants some other alignment. */
        stage->direct = false;
        fcntl(stage->fd, F_SETFL, 0);
    }
    return fa_fs_write(stage->fd, data, to - from, from, err);
}

static bool complete_file(fa_stage *stage, fa_error *err)
{
    return (!stage->direct || fa_fs_truncate(stage->fd, stage->size, err)) &&
           (!stage->staging->durable || fa_fs_sync(stage->fd, err));
}

static bool write_planned(fa_stage *stage, fa_error *err)
{
    while (stage->written < stage->planned) {
        uint64_t end = fa_min(stage->planned, fa_round_up(stage->written + 1, stage->room.capacity));
        if (!write_range(stage, stage->written, end, err)) {
            return false;
        }
        stage->written = end;
    }
    return stage->written < stage->size || complete_file(stage, err);
}

/* The file is open only during a write, or slow uploads could take every descriptor. Linux keeps a failed
 * write-back for the next sync of the file, through whichever descriptor. A whole file that is the only copy
 * stays open, since the fold must not fail for want of one. */
bool fa_stage_write(fa_stage *stage, fa_error *err)
{
    bool ok = open_file(stage, err) && write_planned(stage, err);
    if (ok && stage->room.is_ring && stage->written == stage->size) {
        if (stage->direct) { /* the fold's reads are not aligned, and gain from read-ahead */
            fcntl(stage->fd, F_SETFL, 0);
            posix_fadvise(stage->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
        }
        fa_budget_return_memory(stage->staging->budget, &stage->room);
        return true;
    }
    fa_fs_close(stage->fd);
    stage->fd = -1;
    if (!ok) {
        stage->staging->failed_at = fa_now();
    }
    return ok || fa_fail(err, FA_STORAGE_FAILED, "the server could not store the update: %s", err->message);
}

void fa_stage_rest(fa_stage *stage)
{
    if (stage->file.number > 0) {
        fa_budget_return_memory(stage->staging->budget, &stage->room);
        stage->room.is_ring = true;
        fa_fs_close(stage->fd);
        stage->fd = -1;
    }
}

bool fa_stage_wake(fa_stage *stage)
{
    if (stage->file.number == 0 || stage->fd >= 0) {
        return true;
    }
    fa_error ignored;
    stage->fd = fa_fs_open(path_of(stage).text, O_RDONLY, &ignored);
    if (stage->fd >= 0 && stage->direct) {
        posix_fadvise(stage->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    }
    return stage->fd >= 0;
}

/* Lets the page cache reuse a few pages for the whole file, where it would otherwise take new ones. */
static void drop_behind(const fa_stage *stage, uint64_t from, uint64_t to)
{
    uint64_t passed = to - to % DROPPED_AT_ONCE;
    if (passed > from && passed >= KEPT_BEHIND + DROPPED_AT_ONCE) {
        posix_fadvise(stage->fd, (off_t)(passed - KEPT_BEHIND - DROPPED_AT_ONCE), DROPPED_AT_ONCE,
                      POSIX_FADV_DONTNEED);
    }
}

static bool read_file(const fa_stage *stage, void *data, size_t size, uint64_t offset, fa_error *err)
{
    if (stage->fd >= 0) {
        if (stage->direct) {
            drop_behind(stage, offset, offset + size);
        }
        return fa_fs_read(stage->fd, data, size, offset, err);
    }
    int fd = fa_fs_open(path_of(stage).text, O_RDONLY, err);
    bool ok = fd >= 0 && fa_fs_read(fd, data, size, offset, err);
    fa_fs_close(fd);
    return ok;
}

const void *fa_stage_view(const fa_stage *stage, uint64_t offset, size_t size, size_t alignment,
                          void *scratch, fa_error *err)
{
    if (!stage->room.is_ring) {
        const char *data = stage->room.memory + offset;
        return offset % alignment == 0 ? data : memcpy(scratch, data, size);
    }
    if (!read_file(stage, scratch, size, offset, err)) {
        fa_fail(err, FA_STORAGE_FAILED, "%s: %s", path_of(stage).text, err->message);
        return NULL;
    }
    fa_charge_bytes(FA_BYTES_DISK_READ, size);
    return scratch;
}

fa_payload_file fa_stage_release(fa_stage *stage)
{
    fa_payload_file file = stage->file;
    fa_fs_close(stage->fd);
    fa_fs_close(stage->sample_fd);
    if (stage->has_sample_file) {
        unlink(fa_stage_sample_path(stage).text);
    }
    fa_budget_return_memory(stage->staging->budget, &stage->room);
    free(stage->room.memory); /* adopted bytes */
    fa_stage_init(stage, stage->staging);
    return file;
}

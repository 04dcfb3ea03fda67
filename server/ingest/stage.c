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
    LARGEST_WRITE = 32 << 20, /* so that uploads take turns at the workers */
};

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

void fa_stage_init(fa_stage *stage, fa_staging *staging)
{
    *stage = (fa_stage){.staging = staging, .fd = -1};
}

fa_room_answer fa_stage_reserve(fa_stage *stage, uint64_t size, uint64_t asked_at, fa_error *err)
{
    fa_staging *staging = stage->staging;
    uint64_t filed_above = staging->files_all ? 0 : staging->durable ? FA_INLINE_PAYLOAD : UINT64_MAX;
    fa_room_answer answer = fa_budget_take(staging->budget, size, filed_above, asked_at, &stage->room, err);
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

uint64_t fa_stage_allowance(const fa_stage *stage)
{
    return stage->room.is_ring ? fa_min(stage->size, stage->written + stage->room.capacity) : stage->size;
}

void fa_stage_append(fa_stage *stage, const void *data, size_t size)
{
    assert(size <= stage->size - stage->received);
    uint64_t at = stage->received % stage->room.capacity;
    size_t first = fa_min(size, stage->room.capacity - at);
    if (!stage->room.is_ring && stage->size > BEYOND_CACHE) {
        fa_pages_copy_cold(stage->room.memory + at, data, size);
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
    return complete || end - stage->written >= fa_min(stage->room.capacity / 2, WORTH_WRITING);
}

/* A payload that stays in memory is read back only after a crash, so the page cache would be a wasted copy.
 * Where all are filed, though, all are read back when the round closes. */
static bool open_file(fa_stage *stage, fa_error *err)
{
    stage->fd =
        fa_fs_open(path_of(stage).text, stage->written > 0 ? O_RDWR : O_RDWR | O_CREAT | O_TRUNC, err);
    if (stage->fd < 0) {
        return false;
    }
    stage->direct =
        !stage->room.is_ring && !stage->staging->files_all && fcntl(stage->fd, F_SETFL, O_DIRECT) == 0;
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
    return stage->fd >= 0;
}

static bool read_file(const fa_stage *stage, void *data, size_t size, uint64_t offset, fa_error *err)
{
    if (stage->fd >= 0) {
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
    fa_budget_return_memory(stage->staging->budget, &stage->room);
    free(stage->room.memory); /* adopted bytes */
    fa_stage_init(stage, stage->staging);
    return file;
}

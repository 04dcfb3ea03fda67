#include "server/ingest/sample.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"

#define SCATTER UINT64_C(0x9e3779b97f4a7c15) /* its multiples' high bits keep step with no row length */

fa_stretch fa_sample_stretch(const fa_staged_update *update, const fa_part *part, uint64_t range,
                             size_t index)
{
    uint64_t values = fa_min(part->value_count - fa_min(range, part->value_count), FA_SAMPLE_RANGE);
    if (values <= FA_SAMPLE_VALUES) {
        return (fa_stretch){range, index == 0 ? values : 0, 1};
    }
    size_t tensor = (size_t)(part->entry - update->schema->entries);
    uint64_t places = values / FA_SAMPLE_STRETCH;
    uint64_t first = index * places / FA_SAMPLE_STRATA;
    uint64_t count = (index + 1) * places / FA_SAMPLE_STRATA - first;
    uint64_t chosen = first + ((tensor + range + index + 1) * SCATTER >> 32) % count;
    return (fa_stretch){range + chosen * FA_SAMPLE_STRETCH, FA_SAMPLE_STRETCH,
                        (double)(count * values) / (double)(places * FA_SAMPLE_STRETCH)};
}

bool fa_sample_read(const fa_staged_update *update, const fa_part *part, uint64_t range, size_t index,
                    void *scratch, fa_piece *piece, fa_error *err)
{
    fa_stretch stretch = fa_sample_stretch(update, part, range, index);
    *piece = (fa_piece){
        .values = scratch, .first = stretch.first, .count = stretch.count, .width = 1, .stride = 1};
    size_t width = fa_dtype_size(part->dtype);
    uint64_t place = range / FA_SAMPLE_RANGE * FA_SAMPLE_VALUES + index * FA_SAMPLE_STRETCH;
    int copy = update->stage.sample_fd;
    return (copy >= 0 &&
            fa_fs_read(copy, scratch, stretch.count * width, part->sample_offset + place * width, err)) ||
           fa_piece_read_run(update, part, scratch, piece, err);
}

/* The copy has the stretches one after another, in the payload's order. */
typedef struct {
    fa_staged_update *update;
    int fd;
    size_t size;
    char bytes[32 << 10];
} appender;

static bool flush(appender *self)
{
    fa_error ignored;
    bool ok = fa_fs_write(self->fd, self->bytes, self->size, self->update->sample.bytes, &ignored);
    self->update->sample.bytes += self->size;
    self->size = 0;
    return ok;
}

/* Appends as much of that range of the payload as is about to be written. */
static bool append(appender *self, uint64_t from, uint64_t to)
{
    const fa_stage *stage = &self->update->stage;
    from = fa_max(from, stage->written);
    to = fa_min(to, stage->planned);
    while (from < to) {
        uint64_t at = from % stage->room.capacity;
        size_t size = fa_min(fa_min(to - from, stage->room.capacity - at), sizeof self->bytes - self->size);
        memcpy(self->bytes + self->size, stage->room.memory + at, size);
        self->size += size;
        from += size;
        if (self->size == sizeof self->bytes && !flush(self)) {
            return false;
        }
    }
    return true;
}

static bool append_part(appender *self, fa_part *part)
{
    const fa_stage *stage = &self->update->stage;
    size_t width = fa_dtype_size(part->dtype);
    if (part->offset >= stage->written) {
        part->sample_offset = self->update->sample.bytes + self->size;
    }
    uint64_t done = (stage->written - fa_min(stage->written, part->offset)) / width;
    for (uint64_t range = done - done % FA_SAMPLE_RANGE;
         range < part->value_count && part->offset + range * width < stage->planned;
         range += FA_SAMPLE_RANGE) {
        for (size_t index = 0; index < FA_SAMPLE_STRATA; index++) {
            fa_stretch stretch = fa_sample_stretch(self->update, part, range, index);
            uint64_t start = part->offset + stretch.first * width;
            if (!append(self, start, start + stretch.count * width)) {
                return false;
            }
        }
    }
    return true;
}

static bool append_planned(appender *self)
{
    fa_staged_update *update = self->update;
    for (; update->sample.part < update->part_count; update->sample.part++) {
        fa_part *part = &update->parts[update->sample.part];
        if (!append_part(self, part)) {
            return false;
        }
        if (part->offset + part->value_count * fa_dtype_size(part->dtype) > update->stage.planned) {
            break;
        }
    }
    return flush(self);
}

/* Like the payload's file, the copy is open only during a write until it is complete. */
void fa_sample_copy_planned(fa_staged_update *update)
{
    fa_stage *stage = &update->stage;
    bool is_first = stage->written == 0;
    if (is_first ? !fa_stage_is_uncached(stage) : !stage->has_sample_file) {
        return;
    }
    fa_error ignored;
    fa_path path = fa_stage_sample_path(stage);
    appender copy = {update, fa_fs_open(path.text, is_first ? O_RDWR | O_CREAT | O_TRUNC : O_RDWR, &ignored)};
    bool ok = copy.fd >= 0 && append_planned(&copy);
    stage->has_sample_file = ok && stage->planned < stage->size;
    if (!stage->has_sample_file) {
        unlink(path.text);
    }
    if (ok && stage->planned == stage->size) {
        stage->sample_fd = copy.fd;
    } else {
        fa_fs_close(copy.fd);
    }
}

#include "cli/pulled_file.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/fatal_signals.h"
#include "core/checked.h"
#include "core/files/safetensors.h"

enum {
    COPIED_AT_ONCE = 64 << 10
};

/* ---- Signals */

static fa_path unfinished;

static void remove_and_exit(int number)
{
    unlink(unfinished.text);
    raise(number);
}

/* The signals wait until their handler knows the file's name. */
static bool create(fa_pulled_file *self, fa_error *err)
{
    sigset_t before = fa_signals_block();
    self->is_open = fa_temp_file_begin_shared(&self->file, self->destination->text, err);
    unfinished = self->file.temp_path;
    if (self->is_open) {
        fa_signals_catch_fatal(remove_and_exit);
    }
    fa_signals_restore(&before);
    return self->is_open;
}

/* ---- The header */

/* Gives `layout` the tensors of the download, and then the further names of those that are tied. The offsets
 * of the copies count from the start of the data. */
static bool lay_out(fa_pulled_file *self, const fa_fetched *fetched, fa_model *layout, uint64_t *offsets,
                    fa_error *err)
{
    const fa_tensor *sent = fa_model_tensors(fetched->model);
    bool ok = true;
    for (size_t i = 0; ok && i < fa_model_count(fetched->model); i++) {
        offsets[i] = fa_model_bytes(layout);
        ok = fa_model_add(layout, &sent[i], err);
    }
    for (size_t i = 0; ok && i < fa_model_count(fetched->listed); i++) {
        const fa_tensor *original = fa_fetched_original(fetched, i);
        if (original) {
            fa_tensor tensor = *original;
            tensor.name = fa_model_tensors(fetched->listed)[i].name;
            self->copies[self->copy_count++] =
                (fa_tied_copy){offsets[original - sent], fa_tensor_dense_bytes(original)};
            ok = fa_model_add(layout, &tensor, err);
        }
    }
    return ok;
}

static bool write_header(fa_pulled_file *self, const fa_fetched *fetched, fa_error *err)
{
    fa_model *layout = fa_model_create(err);
    uint64_t *offsets = calloc(fa_model_count(fetched->model) + 1, sizeof *offsets);
    self->copies = calloc(fa_model_count(fetched->listed) + 1, sizeof *self->copies);
    bool ok = ((layout && offsets && self->copies) || fa_fail_memory(err)) &&
              lay_out(self, fetched, layout, offsets, err);
    char *listing = ok ? fa_safetensors_list(layout, err) : NULL;
    ok = listing && fa_safetensors_write_header(&self->file, fetched->model, listing, err);
    for (size_t i = 0; ok && i < self->copy_count; i++) {
        self->copies[i].offset += self->file.size;
    }
    free(listing);
    free(offsets);
    fa_model_free(layout);
    return ok;
}

/* ---- The sink */

static bool begin(fa_sink *sink, const fa_fetched *fetched, fa_error *err)
{
    fa_pulled_file *self = FA_OWNER(sink, fa_pulled_file, sink);
    fa_pulled_file_end(self, false, err);
    return create(self, err) && write_header(self, fetched, err);
}

static bool append(fa_sink *sink, const void *data, size_t size, fa_error *err)
{
    return fa_temp_file_append(&FA_OWNER(sink, fa_pulled_file, sink)->file, data, size, err);
}

void fa_pulled_file_init(fa_pulled_file *self, const fa_path *destination)
{
    *self = (fa_pulled_file){{begin, append}, destination};
}

static bool append_copies(fa_pulled_file *self, fa_error *err)
{
    char piece[COPIED_AT_ONCE];
    int fd = fa_fs_open(self->file.temp_path.text, O_RDONLY, err);
    bool ok = fd >= 0;
    for (const fa_tied_copy *copy = self->copies; ok && copy < self->copies + self->copy_count; copy++) {
        for (uint64_t at = 0; ok && at < copy->size; at += sizeof piece) {
            size_t size = fa_min(copy->size - at, sizeof piece);
            ok = (fa_fs_read(fd, piece, size, copy->offset + at, err) ||
                  fa_fail_within(err, "%s", self->destination->text)) &&
                 fa_temp_file_append(&self->file, piece, size, err);
        }
    }
    fa_fs_close(fd);
    return ok;
}

bool fa_pulled_file_end(fa_pulled_file *self, bool keep, fa_error *err)
{
    keep = self->is_open &&
           fa_temp_file_end(&self->file, keep && (self->copy_count == 0 || append_copies(self, err)), err);
    free(self->copies);
    fa_pulled_file_init(self, self->destination);
    return keep;
}

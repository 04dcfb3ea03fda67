/* The header holds the digest of the values, whose text has a fixed length. So the header is written twice:
 * first with a digest of zeros, to find where the values begin, and again at the end. */
#include "server/store/version_writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/files/safetensors.h"

enum {
    /* Writes begin and end at multiples of this in the file, which lets the page cache use large folios. */
    WRITE_BYTES = 512 << 10,
    WRITEBACK_BYTES = 4 << 20,
};

struct fa_version_writer {
    const fa_schema *schema;
    fa_model *annotated; /* It has the version's metadata, since downloads are reading the schema's model. */
    fa_hasher *hasher;
    fa_temp_file file;
    uint64_t data_offset;
    uint64_t written_back; /* The disk has been asked to take the file up to here. */
    fa_error failure;      /* Its code is FA_OK until a write fails. */
};

static bool annotate(fa_version_writer *self, const fa_state *state, uint64_t number, fa_error *err)
{
    fa_digest_text digest = fa_digest_hex((fa_digest){0});
    fa_digest_text header = fa_digest_hex(self->schema->header_digest);
    fa_name version = fa_name_of("%" PRIu64, number);
    fa_name format = fa_name_of("%d", FA_STATE_FORMAT);
    const fa_text_pair ours[] = {{FA_META_FORMAT, format.text},
                                 {FA_META_RUN, state->run_id.text},
                                 {FA_META_VERSION, version.text},
                                 {FA_META_DIGEST, digest.text},
                                 {FA_META_HEADER, header.text}};
    self->annotated = fa_model_create(err);
    bool ok = self->annotated &&
              fa_copy_metadata(self->annotated, self->schema->model, fa_is_lasting_metadata, err);
    for (size_t i = 0; ok && i < FA_COUNT(ours); i++) {
        ok = fa_model_set_metadata(self->annotated, ours[i].key, ours[i].value, err);
    }
    return ok;
}

static bool write_header(fa_version_writer *self, fa_error *err)
{
    self->file.size = 0;
    return fa_safetensors_write_header(&self->file, self->annotated, self->schema->listing, err);
}

static void free_writer(fa_version_writer *self)
{
    fa_model_free(self->annotated);
    fa_hasher_free(self->hasher);
    free(self);
}

fa_version_writer *fa_version_writer_create(const fa_state *state, const fa_schema *schema, uint64_t number,
                                            fa_error *err)
{
    fa_version_writer *self = calloc(1, sizeof *self);
    if (!self) {
        fa_fail_memory(err);
        return NULL;
    }
    self->schema = schema;
    self->hasher = fa_hasher_create(err);
    if (!self->hasher || !annotate(self, state, number, err) ||
        !fa_temp_file_begin_shared(&self->file, fa_model_path(state, number).text, err)) {
        free_writer(self);
        return NULL;
    }
    if (!write_header(self, err)) {
        fa_version_writer_abandon(self);
        return NULL;
    }
    self->data_offset = self->file.size;
    return self;
}

void fa_version_writer_reserve(fa_version_writer *writer)
{
    fallocate(writer->file.fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)(writer->data_offset + writer->schema->bytes));
}

/* The disk then works during the pass, and the sync at the end has little left to do. This does not wait, so
 * a failure is left for that sync to report. */
static void start_writeback(fa_version_writer *self)
{
    uint64_t unsent = self->file.size - self->written_back;
    if (unsent >= WRITEBACK_BYTES) {
        sync_file_range(self->file.fd, (off_t)self->written_back, (off_t)unsent, SYNC_FILE_RANGE_WRITE);
        self->written_back = self->file.size;
    }
}

static void write_until(fa_version_writer *self, uint64_t file_size)
{
    while (self->failure.code == FA_OK && self->file.size < file_size) {
        const char *values = self->schema->values + (self->file.size - self->data_offset);
        size_t size = fa_min(file_size, fa_round_up(self->file.size + 1, WRITE_BYTES)) - self->file.size;
        fa_hasher_add(self->hasher, values, size);
        if (fa_temp_file_append(&self->file, values, size, &self->failure)) {
            start_writeback(self);
        }
    }
}

void fa_version_writer_advance(fa_version_writer *writer, uint64_t end)
{
    write_until(writer, (writer->data_offset + end) / WRITE_BYTES * WRITE_BYTES);
}

bool fa_version_writer_finish(fa_version_writer *writer, fa_digest *digest, fa_error *err)
{
    write_until(writer, writer->data_offset + writer->schema->bytes);
    *digest = fa_hasher_digest(writer->hasher);
    bool ok = writer->failure.code == FA_OK;
    if (!ok) {
        *err = writer->failure;
    }
    ok = ok && fa_model_set_metadata(writer->annotated, FA_META_DIGEST, fa_digest_hex(*digest).text, err) &&
         write_header(writer, err);
    ok = fa_temp_file_end(&writer->file, ok, err);
    free_writer(writer);
    return ok;
}

void fa_version_writer_abandon(fa_version_writer *writer)
{
    if (writer) {
        fa_temp_file_end(&writer->file, false, &writer->failure);
        free_writer(writer);
    }
}

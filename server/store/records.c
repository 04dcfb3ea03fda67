#include "server/store/records.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/digest.h"

#define MAGIC UINT32_C(0x31724146) /* "FAr1" */

enum {
    BUFFER_BYTES = 1 << 20,
    WINDOW_BYTES = 64 << 10,
    LARGEST_RECORD = 64 << 20,
};

typedef struct {
    uint32_t magic, size;
    uint64_t synced;
    uint64_t body_check;
    uint64_t check; /* of the fields above, the record's offset and the run's salt */
} header;

static uint64_t checksum(const void *data, size_t size)
{
    uint64_t sum;
    memcpy(&sum, fa_digest_of(data, size).bytes, sizeof sum);
    return sum;
}

static uint64_t header_checksum(const header *head, uint64_t offset, uint64_t salt)
{
    uint64_t words[] = {head->magic, head->size, head->synced, head->body_check, offset, salt};
    return checksum(words, sizeof words);
}

/* ---- Writing */

bool fa_records_open(fa_records *records, const fa_path *path, uint64_t salt, uint64_t size, fa_error *err)
{
    *records = (fa_records){.fd = -1, .path = *path, .salt = salt, .size = size, .flushed = size};
    records->buffer = malloc(BUFFER_BYTES);
    if (!records->buffer) {
        return fa_fail_memory(err);
    }
    records->fd = fa_fs_open(path->text, O_RDWR | O_CREAT, err);
    if (records->fd < 0 ||
        !(fa_fs_truncate(records->fd, size, err) || fa_fail_within(err, "%s", path->text))) {
        fa_records_close(records);
        return false;
    }
    return true;
}

/* The earlier process may have seen a sync fail, so what no record vouches for is written again. */
bool fa_records_resume(fa_records *records, const fa_path *path, uint64_t salt, uint64_t size, fa_error *err)
{
    fa_records_reading reading = {.salt = salt, .size = size, .exact = true};
    if (!fa_records_open(records, path, salt, size, err) || !fa_records_read(path, &reading, err)) {
        return false;
    }
    records->synced = reading.synced;
    records->lost_sync = true;
    return fa_records_sync(records, err);
}

void fa_records_close(fa_records *records)
{
    fa_fs_close(records->fd);
    free(records->buffer);
    *records = FA_RECORDS_CLOSED;
}

static bool drop_leftovers(fa_records *records, fa_error *err)
{
    if (!records->has_leftovers) {
        return true;
    }
    if (!fa_fs_truncate(records->fd, records->flushed, err)) {
        return false;
    }
    records->has_leftovers = !fa_fs_sync(records->fd, err);
    records->lost_sync |= records->has_leftovers;
    return !records->has_leftovers;
}

static bool write_out(fa_records *records, const void *data, size_t size, fa_error *err)
{
    if (!drop_leftovers(records, err) || !fa_fs_write(records->fd, data, size, records->flushed, err)) {
        records->has_leftovers = true;
        return fa_fail_within(err, "%s", records->path.text);
    }
    records->flushed += size;
    return true;
}

bool fa_records_flush(fa_records *records, fa_error *err)
{
    return write_out(records, records->buffer, records->size - records->flushed, err);
}

static bool put(fa_records *records, const void *data, size_t size, fa_error *err)
{
    if (records->size - records->flushed + size > BUFFER_BYTES && !fa_records_flush(records, err)) {
        return false;
    }
    if (size <= BUFFER_BYTES) {
        memcpy(records->buffer + (records->size - records->flushed), data, size);
    } else if (!write_out(records, data, size, err)) {
        return false;
    }
    records->size += size;
    return true;
}

bool fa_records_append(fa_records *records, const void *data, size_t size, fa_error *err)
{
    if (size > LARGEST_RECORD) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "%s: a record of %zu bytes is too large", records->path.text,
                       size);
    }
    header head = {MAGIC, (uint32_t)size, records->synced, checksum(data, size), 0};
    head.check = header_checksum(&head, records->size, records->salt);
    return put(records, &head, sizeof head, err) && put(records, data, size, err);
}

bool fa_records_append_message(fa_records *records, const ProtobufCMessage *message, fa_error *err)
{
    uint8_t *packed = malloc(protobuf_c_message_get_packed_size(message) + 1);
    if (!packed) {
        return fa_fail_memory(err);
    }
    bool ok = fa_records_append(records, packed, protobuf_c_message_pack(message, packed), err);
    free(packed);
    return ok;
}

bool fa_records_append_array(fa_records *records, const char *data, uint64_t size, fa_error *err)
{
    bool ok = true;
    for (uint64_t at = 0; ok && at < size; at += FA_RAW_RECORD_BYTES) {
        ok = fa_records_append(records, data + at, fa_min(size - at, FA_RAW_RECORD_BYTES), err);
    }
    return ok;
}

bool fa_records_add(fa_records *records, const ProtobufCMessage *message, bool commits, fa_error *err)
{
    uint64_t size = records->size;
    if (fa_records_append_message(records, message, err) && (!commits || fa_records_commit(records, err))) {
        return true;
    }
    fa_records_rewind(records, size);
    return false;
}

/* Linux marks pages clean when it fails to write them, so a second sync would succeed and write nothing. */
static bool dirty_again(fa_records *records, fa_error *err)
{
    for (uint64_t at = records->synced; at < records->flushed; at += BUFFER_BYTES) {
        size_t size = fa_min(records->flushed - at, BUFFER_BYTES);
        if (!fa_fs_read(records->fd, records->buffer, size, at, err) ||
            !fa_fs_write(records->fd, records->buffer, size, at, err)) {
            return false;
        }
    }
    return true;
}

bool fa_records_sync(fa_records *records, fa_error *err)
{
    if (!fa_records_flush(records, err)) {
        return false;
    }
    records->lost_sync = (records->lost_sync && !dirty_again(records, err)) || !fa_fs_sync(records->fd, err);
    if (records->lost_sync) {
        return fa_fail_within(err, "%s", records->path.text);
    }
    records->synced = records->size;
    return true;
}

bool fa_records_commit(fa_records *records, fa_error *err)
{
    if (!fa_records_sync(records, err)) {
        return false;
    }
    fa_error ignored; /* the empty record stays in the buffer, and goes out with the next record */
    if (fa_records_append(records, "", 0, &ignored)) {
        fa_records_flush(records, &ignored);
    }
    return true;
}

bool fa_records_rewind(fa_records *records, uint64_t size)
{
    records->has_leftovers |= size < records->flushed;
    records->size = size;
    records->flushed = fa_min(records->flushed, size);
    records->synced = fa_min(records->synced, size);
    fa_error ignored;
    return drop_leftovers(records, &ignored);
}

/* ---- Reading */

typedef struct {
    int fd;
    uint64_t salt, end;
    uint8_t *window; /* the file's bytes from `start` */
    uint64_t start, length, capacity;
} reader;

static const uint8_t *peek(reader *self, uint64_t offset, size_t size, fa_error *err)
{
    if (self->window && offset >= self->start && offset + size <= self->start + self->length) {
        return self->window + (offset - self->start);
    }
    size_t wanted = fa_max(size, WINDOW_BYTES);
    if (wanted > self->capacity) {
        free(self->window);
        self->window = malloc(wanted);
        self->capacity = wanted;
    }
    if (!self->window) {
        fa_fail_memory(err);
        return NULL;
    }
    self->start = offset;
    self->length = fa_min(wanted, self->end - offset);
    return fa_fs_read(self->fd, self->window, self->length, offset, err) ? self->window : NULL;
}

/* Leaves the header's magic 0 if there is no intact one at that offset. */
static bool read_header(reader *self, uint64_t offset, header *head, fa_error *err)
{
    *head = (header){0};
    if (self->end - offset < sizeof *head) {
        return true;
    }
    const uint8_t *bytes = peek(self, offset, sizeof *head, err);
    if (!bytes) {
        return false;
    }
    memcpy(head, bytes, sizeof *head);
    if (head->magic != MAGIC || head->size > LARGEST_RECORD ||
        head->check != header_checksum(head, offset, self->salt)) {
        head->magic = 0;
    }
    return true;
}

static bool fail_damaged(uint64_t offset, fa_error *err)
{
    return fa_fail(err, FA_CORRUPT, "it is corrupt: the record at byte %" PRIu64 " is damaged or missing",
                   offset);
}

static bool check_tail_is_torn(reader *self, uint64_t tail, fa_error *err)
{
    for (uint64_t offset = tail + 1; offset < self->end; offset++) {
        header head;
        if (!read_header(self, offset, &head, err)) {
            return false;
        }
        if (head.magic && head.synced > tail) {
            return fail_damaged(tail, err);
        }
    }
    return true;
}

static bool visit(const fa_records_reading *reading, bool is_first, const uint8_t *data, size_t size,
                  fa_error *err)
{
    if (!reading->visit_message || (reading->visit_bytes && !is_first)) {
        return !reading->visit_bytes || reading->visit_bytes(reading->context, data, size, err);
    }
    errno = 0;
    void *message = protobuf_c_message_unpack(reading->type, NULL, size, data);
    if (!message) {
        return errno == ENOMEM
                   ? fa_fail_memory(err)
                   : fa_fail(err, FA_CORRUPT, "a record cannot be read as %s", reading->type->name);
    }
    bool ok = reading->visit_message(reading->context, &message, err);
    protobuf_c_message_free_unpacked(message, NULL);
    return ok;
}

/* Stops at the first record that is not intact, or when it has had enough. */
static bool visit_intact(reader *self, fa_records_reading *reading, bool *had_enough, fa_error *err)
{
    size_t visited = 0;
    for (header head; read_header(self, reading->offset, &head, err);
         reading->offset += sizeof head + head.size) {
        if (!head.magic || head.size > self->end - reading->offset - sizeof head) {
            return true;
        }
        const uint8_t *body = peek(self, reading->offset + sizeof head, head.size, err);
        if (!body || checksum(body, head.size) != head.body_check) {
            return body != NULL;
        }
        *had_enough = reading->most > 0 && visited == reading->most;
        if (*had_enough) {
            return true;
        }
        visited += head.size > 0;
        reading->synced = fa_max(reading->synced, head.synced);
        if (head.size > 0 && !visit(reading, visited == 1, body, head.size, err)) {
            return false;
        }
    }
    return false;
}

static bool read_all(reader *self, fa_records_reading *reading, fa_error *err)
{
    if (!fa_fs_size(self->fd, &self->end, err)) {
        return false;
    }
    self->end = fa_max(reading->offset, reading->exact ? fa_min(self->end, reading->size) : self->end);
    bool had_enough = false;
    if (!visit_intact(self, reading, &had_enough, err)) {
        return false;
    }
    if (reading->exact || had_enough) {
        return had_enough || reading->offset == reading->size || fail_damaged(reading->offset, err);
    }
    reading->size = reading->offset;
    return check_tail_is_torn(self, reading->offset, err);
}

bool fa_records_read(const fa_path *path, fa_records_reading *reading, fa_error *err)
{
    reader self = {.fd = fa_fs_open(path->text, O_RDONLY, err), .salt = reading->salt};
    if (self.fd < 0) {
        return false;
    }
    bool ok = read_all(&self, reading, err) || fa_fail_within(err, "%s", path->text);
    free(self.window);
    fa_fs_close(self.fd);
    return ok;
}

bool fa_check_format(int64_t format, int newest, fa_error *err)
{
    return format <= newest ||
           fa_fail(err, FA_UNSUPPORTED, "it is in format %" PRId64 ", from a newer fedagg", format);
}

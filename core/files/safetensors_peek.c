#include <string.h>

#include "core/checked.h"
#include "core/files/safetensors.h"
#include "core/fs.h"

#define OPENING "{\"__metadata__\":"

typedef struct {
    int fd;
    uint64_t at, end;
    fa_error *err;
    bool failed;
} header_reader;

static size_t read_more(void *buffer, size_t capacity, void *context)
{
    header_reader *reader = context;
    size_t size = fa_min(capacity, reader->end - reader->at);
    reader->failed = !fa_fs_read(reader->fd, buffer, size, reader->at, reader->err);
    reader->at += size;
    return reader->failed ? (size_t)-1 : size;
}

json_t *fa_safetensors_peek_metadata(int fd, uint64_t *data_offset, fa_error *err)
{
    struct {
        uint64_t length;
        char opening[sizeof OPENING - 1];
    } start;
    if (!fa_fs_read(fd, &start, sizeof start, 0, err)) {
        return NULL;
    }
    if (start.length < sizeof start.opening || start.length > FA_SAFETENSORS_MAX_HEADER ||
        memcmp(start.opening, OPENING, sizeof start.opening) != 0) {
        fa_fail(err, FA_CORRUPT, "its header does not begin with metadata");
        return NULL;
    }
    *data_offset = FA_SAFETENSORS_PREFIX + start.length;
    header_reader reader = {.fd = fd, .at = sizeof start, .end = *data_offset, .err = err};
    json_error_t problem;
    json_t *metadata = json_load_callback(read_more, &reader, JSON_DISABLE_EOF_CHECK, &problem);
    if (!metadata && !reader.failed) {
        fa_fail(err, FA_CORRUPT, "its metadata cannot be read: %s", problem.text);
    }
    return metadata;
}

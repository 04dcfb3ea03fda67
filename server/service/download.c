#include "server/service/download.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/checked.h"
#include "rpc/aggregator.h"

enum {
    HEADER_ROWS = 256, /* tensors, and metadata entries, in one message */
    ROW_OVERHEAD = 32, /* bytes, beyond a row's text and shape */
    RANGES_AT_ONCE = 64,
    BYTES_AT_ONCE = 16 << 20,
};

typedef struct {
    Fedagg__V1__ModelHeader message;
    Fedagg__V1__Tensor tensors[HEADER_ROWS], *tensor_rows[HEADER_ROWS];
    Fedagg__V1__ModelHeader__MetadataEntry pairs[HEADER_ROWS], *pair_rows[HEADER_ROWS];
    size_t bytes;
    char version[24];
} header;

static bool is_sent(const fa_download *download, size_t tensor)
{
    return !download->left_out || !download->left_out[tensor];
}

uint64_t fa_download_bytes(const fa_download *download)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < download->schema->count; i++) {
        bytes += is_sent(download, i) ? download->schema->entries[i].bytes : 0;
    }
    return bytes;
}

/* A row that is too large for a small message goes alone. */
static bool make_room(header *out, size_t bytes)
{
    size_t rows = out->message.n_metadata + out->message.n_tensors;
    if (rows == HEADER_ROWS || (rows > 0 && out->bytes + bytes + ROW_OVERHEAD > FA_RPC_SMALL_MESSAGE - 256)) {
        return false;
    }
    out->bytes += bytes + ROW_OVERHEAD;
    return true;
}

static bool add_pair(header *out, const char *key, const char *value)
{
    if (!make_room(out, strlen(key) + strlen(value))) {
        return false;
    }
    size_t row = out->message.n_metadata++;
    fedagg__v1__model_header__metadata_entry__init(out->pair_rows[row] = &out->pairs[row]);
    out->pairs[row].key = (char *)key;
    out->pairs[row].value = (char *)value;
    return true;
}

static bool add_tensor(header *out, const fa_entry *entry)
{
    if (!make_room(out, strlen(entry->tensor->name) + entry->tensor->rank * sizeof(uint64_t))) {
        return false;
    }
    size_t row = out->message.n_tensors++;
    out->tensors[row] = fa_tensor_to_wire(entry->tensor);
    out->tensors[row].frozen = entry->frozen && !entry->local;
    out->tensors[row].local = entry->local;
    out->tensor_rows[row] = &out->tensors[row];
    return true;
}

static void introduce(const fa_download *download, header *out)
{
    const fa_version *version = download->version;
    out->message.run_id = (char *)download->run_id;
    out->message.version = version->number;
    out->message.payload_bytes = fa_download_bytes(download);
    out->message.digest = fa_digest_as_bytes(&download->digest);
    snprintf(out->version, sizeof out->version, "%" PRIu64, version->number);
    add_pair(out, FA_META_RUN, download->run_id);
    add_pair(out, FA_META_VERSION, out->version);
}

/* Returns whether all that was left has fitted. */
static bool fill(fa_download *download, header *out)
{
    size_t pair_count;
    const fa_text_pair *pairs = fa_model_metadata(download->schema->model, &pair_count);
    for (; download->next_pair < pair_count; download->next_pair++) {
        if (!add_pair(out, pairs[download->next_pair].key, pairs[download->next_pair].value)) {
            return false;
        }
    }
    for (; download->next_tensor < download->schema->count; download->next_tensor++) {
        if (is_sent(download, download->next_tensor) &&
            !add_tensor(out, &download->schema->entries[download->next_tensor])) {
            return false;
        }
    }
    return true;
}

static void send_header(fa_download *download, fa_call *call)
{
    header out;
    fedagg__v1__model_header__init(&out.message);
    out.message.tensors = out.tensor_rows;
    out.message.metadata = out.pair_rows;
    out.bytes = 0;
    if (!download->started) {
        introduce(download, &out);
        download->started = true;
    }
    download->described = fill(download, &out);
    download->next_tensor = download->described ? 0 : download->next_tensor;
    out.message.more = !download->described;
    Fedagg__V1__PullResponse response = FEDAGG__V1__PULL_RESPONSE__INIT;
    response.part_case = FEDAGG__V1__PULL_RESPONSE__PART_HEADER;
    response.header = &out.message;
    fa_call_send(call, &response.base);
}

bool fa_download_next_range(fa_download *download, uint64_t most, uint64_t *offset, uint64_t *size)
{
    *size = 0;
    for (; download->next_tensor < download->schema->count; download->next_tensor++) {
        const fa_entry *entry = &download->schema->entries[download->next_tensor];
        if (!is_sent(download, download->next_tensor)) {
            if (*size > 0) {
                break;
            }
        } else if (download->skip >= entry->bytes) {
            download->skip -= entry->bytes;
        } else {
            *offset = *size > 0 ? *offset : entry->offset + download->skip;
            uint64_t taken = fa_min(entry->bytes - download->skip, most - *size);
            *size += taken;
            download->skip += taken;
            if (download->skip < entry->bytes) {
                break;
            }
            download->skip = 0;
        }
    }
    return *size > 0;
}

bool fa_download_continue(fa_download *download, fa_call *call)
{
    if (!download->described) {
        send_header(download, call);
        if (!download->described || download->header_only) {
            return !download->described;
        }
    }
    const fa_version *version = download->version;
    uint64_t room = BYTES_AT_ONCE;
    uint64_t offset = 0;
    uint64_t size;
    for (size_t i = 0;
         i < RANGES_AT_ONCE && room > 0 && fa_download_next_range(download, room, &offset, &size); i++) {
        fa_call_send_bulk_file(call, version->fd, version->data_offset + offset, size);
        room -= size;
    }
    return download->next_tensor < download->schema->count;
}

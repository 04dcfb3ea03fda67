#include "server/api/grpc/download.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/checked.h"
#include "rpc/aggregator.h"
#include "rpc/server.h"

enum {
    HEADER_ROWS = 256, /* tensors, and metadata entries, in one message */
    ROW_OVERHEAD = 40, /* bytes, beyond a row's text and shape */
    RANGES_AT_ONCE = 64,
    BYTES_AT_ONCE = 16 << 20,
};

typedef struct {
    Fedagg__V1__ModelHeader message;
    Fedagg__V1__Tensor tensors[HEADER_ROWS], *tensor_rows[HEADER_ROWS];
    Fedagg__V1__ModelHeader__MetadataEntry pairs[HEADER_ROWS], *pair_rows[HEADER_ROWS];
    size_t bytes;
    char version[24];
} model_header;

static bool is_listed(const fa_download *download, size_t name)
{
    return !download->left_out || !download->left_out[name];
}

/* A name is tied only to one that is in the same header. */
static bool is_sent_as_tied(const fa_download *download, size_t name)
{
    size_t own = download->schema->names[name].entry->first_name;
    return download->takes_roles && name != own && is_listed(download, own);
}

static bool is_sent_as_withheld(const fa_download *download, const fa_entry *entry)
{
    return entry->withheld && download->takes_roles && !download->as_stored;
}

static uint64_t bytes_of(const fa_download *download, size_t name)
{
    const fa_entry *entry = download->schema->names[name].entry;
    bool has_bytes = is_listed(download, name) && !is_sent_as_tied(download, name) &&
                     !is_sent_as_withheld(download, entry);
    return has_bytes ? entry->bytes : 0;
}

bool fa_download_is_as_stored(const fa_download *download)
{
    const fa_schema *schema = download->schema;
    return download->takes_roles ? download->as_stored || !schema->has_withheld
                                 : schema->name_count == schema->count;
}

uint64_t fa_download_bytes(const fa_download *download)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < download->schema->name_count; i++) {
        bytes += bytes_of(download, i);
    }
    return bytes;
}

/* A row that is too large for a small message goes alone. */
static bool make_room(model_header *out, size_t bytes)
{
    size_t rows = out->message.n_metadata + out->message.n_tensors;
    if (rows == HEADER_ROWS || (rows > 0 && out->bytes + bytes + ROW_OVERHEAD > FA_RPC_SMALL_MESSAGE - 256)) {
        return false;
    }
    out->bytes += bytes + ROW_OVERHEAD;
    return true;
}

static bool add_pair(model_header *out, const char *key, const char *value)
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

static bool add_tensor(model_header *out, const fa_download *download, size_t index)
{
    const fa_tensor_name *name = &download->schema->names[index];
    const fa_entry *entry = name->entry;
    const char *tied_to = is_sent_as_tied(download, index) ? entry->tensor->name : NULL;
    if (!make_room(out, strlen(name->text) + (tied_to ? strlen(tied_to) : 0) +
                            entry->tensor->rank * sizeof(uint64_t))) {
        return false;
    }
    size_t row = out->message.n_tensors++;
    Fedagg__V1__Tensor *wire = out->tensor_rows[row] = &out->tensors[row];
    *wire = fa_tensor_to_wire(entry->tensor);
    wire->name = (char *)name->text;
    wire->frozen = entry->frozen && !entry->local;
    wire->local = entry->local;
    wire->statistic = entry->purpose == FA_STATISTIC;
    wire->tied_to = tied_to ? (char *)tied_to : wire->tied_to;
    wire->withheld = is_sent_as_withheld(download, entry);
    return true;
}

static void introduce(const fa_download *download, model_header *out)
{
    const fa_version *version = download->version;
    out->message.run_id = (char *)download->run_id;
    out->message.version = version->number;
    out->message.payload_bytes = fa_download_bytes(download);
    out->message.digest = fa_digest_as_bytes(&download->digest);
    out->message.statistics_unknown = download->schema->statistics_unknown;
    out->message.lora = download->schema->rules.may_be_shorter != NULL;
    snprintf(out->version, sizeof out->version, "%" PRIu64, version->number);
    add_pair(out, FA_META_RUN, download->run_id);
    add_pair(out, FA_META_VERSION, out->version);
}

/* Returns whether all that was left has fitted. */
static bool fill(fa_download *download, model_header *out)
{
    size_t pair_count;
    const fa_text_pair *pairs = fa_model_metadata(download->schema->model, &pair_count);
    for (; download->next_pair < pair_count; download->next_pair++) {
        if (!add_pair(out, pairs[download->next_pair].key, pairs[download->next_pair].value)) {
            return false;
        }
    }
    for (; download->next_name < download->schema->name_count; download->next_name++) {
        if (is_listed(download, download->next_name) && !add_tensor(out, download, download->next_name)) {
            return false;
        }
    }
    return true;
}

static void send_header(fa_download *download, fa_call *call)
{
    model_header out;
    fedagg__v1__model_header__init(&out.message);
    out.message.tensors = out.tensor_rows;
    out.message.metadata = out.pair_rows;
    out.bytes = 0;
    if (!download->started) {
        introduce(download, &out);
        download->started = true;
    }
    download->described = fill(download, &out);
    download->next_name = download->described ? 0 : download->next_name;
    out.message.more = !download->described;
    fa_call_send_part(call, FEDAGG__V1__PULL_RESPONSE__PART_HEADER, &out.message.base);
}

bool fa_download_next_range(fa_download *download, uint64_t most, uint64_t *offset, uint64_t *size)
{
    *size = 0;
    for (; download->next_name < download->schema->name_count; download->next_name++) {
        uint64_t bytes = bytes_of(download, download->next_name);
        if (download->skip >= bytes) {
            download->skip -= bytes;
            continue;
        }
        uint64_t start = download->schema->names[download->next_name].entry->offset + download->skip;
        if (*size > 0 && start != *offset + *size) {
            break;
        }
        *offset = *size > 0 ? *offset : start;
        uint64_t taken = fa_min(bytes - download->skip, most - *size);
        *size += taken;
        download->skip += taken;
        if (download->skip < bytes) {
            break;
        }
        download->skip = 0;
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
    return download->next_name < download->schema->name_count;
}

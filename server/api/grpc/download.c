#include "server/api/grpc/download.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/checked.h"
#include "core/files/hf/files.h"
#include "kernels/quantize/quantize.h"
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

static bool is_sent_as_deltas(const fa_download *download, const fa_entry *entry)
{
    return download->deltas > 0 && entry->delta_bytes > 0;
}

static uint64_t bytes_of(const fa_download *download, size_t name)
{
    const fa_entry *entry = download->schema->names[name].entry;
    bool has_bytes = is_listed(download, name) && !is_sent_as_tied(download, name) &&
                     !is_sent_as_withheld(download, entry);
    return !has_bytes                           ? 0
           : is_sent_as_deltas(download, entry) ? download->deltas * entry->delta_bytes
                                                : entry->bytes;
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

size_t fa_download_useful_deltas(const fa_download *download, uint64_t base, uint64_t number)
{
    fa_download chain = *download;
    chain.deltas = base < number && number - base <= FA_MAX_DELTA_CHAIN ? number - base : 0;
    return download->schema->delta_bytes > 0 && fa_download_bytes(&chain) < fa_download_bytes(download)
               ? chain.deltas
               : 0;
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
    if (is_sent_as_deltas(download, entry) && !tied_to) {
        wire->layout = FEDAGG__V1__LAYOUT__BLOCKS;
        wire->block = FA_QUANTIZE_BLOCK;
    }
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
    out->message.deltas = (uint32_t)download->deltas;
    out->message.offers_deltas = download->schema->delta_bytes > 0;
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
        const fa_text_pair *pair = &pairs[download->next_pair];
        bool is_sent = download->with_tokenizer || !fa_hf_is_packed_key(pair->key);
        if (is_sent && !add_pair(out, pair->key, pair->value)) {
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

/* Returns the rest of the next name's bytes, as far as they are in one file. */
static fa_download_range locate(const fa_download *download)
{
    const fa_version *version = download->version;
    const fa_entry *entry = download->schema->names[download->next_name].entry;
    if (!is_sent_as_deltas(download, entry)) {
        return (fa_download_range){version->fd, version->data_offset + entry->offset + download->skip,
                                   entry->bytes - download->skip};
    }
    size_t age = download->deltas - 1 - download->skip / entry->delta_bytes;
    uint64_t within = download->skip % entry->delta_bytes;
    return (fa_download_range){version->delta_fds[age], entry->delta_offset + within,
                               entry->delta_bytes - within};
}

bool fa_download_next_range(fa_download *download, uint64_t most, fa_download_range *range)
{
    range->size = 0;
    while (download->next_name < download->schema->name_count) {
        uint64_t bytes = bytes_of(download, download->next_name);
        if (download->skip >= bytes) {
            download->skip -= bytes;
            download->next_name++;
            continue;
        }
        fa_download_range next = locate(download);
        if (range->size == 0) {
            *range = (fa_download_range){next.fd, next.offset};
        } else if (range->size == most || next.fd != range->fd ||
                   next.offset != range->offset + range->size) {
            break;
        }
        uint64_t taken = fa_min(next.size, most - range->size);
        range->size += taken;
        download->skip += taken;
    }
    return range->size > 0;
}

bool fa_download_continue(fa_download *download, fa_call *call)
{
    if (!download->described) {
        send_header(download, call);
        if (!download->described || download->header_only) {
            return !download->described;
        }
    }
    uint64_t room = BYTES_AT_ONCE;
    fa_download_range range;
    for (size_t i = 0; i < RANGES_AT_ONCE && room > 0 && fa_download_next_range(download, room, &range);
         i++) {
        fa_call_send_bulk_file(call, range.fd, range.offset, range.size);
        room -= range.size;
    }
    return download->next_name < download->schema->name_count;
}

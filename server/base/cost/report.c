/* A record as the Cost message of a receipt or a refusal.
 *
 * protobuf-c takes longer to size and pack a map's entries than all the rest of a request's accounting. So
 * they are encoded here, and attached as unknown fields, which it copies as they are. */
#include <string.h>

#include "core/clock.h"
#include "rpc/varint.h"
#include "server/base/cost/meter.h"
#include "server/base/cost/request.h"

_Static_assert((int)FA_RECORD_PHASES + FA_BYTES_KINDS <= (int)FA_COST_ENTRIES, "a report holds any record");

enum {
    SECONDS_FIELD = 1, /* of Cost */
    BYTES_FIELD = 2,
    KEY_FIELD = 1, /* of any map's entry */
    VALUE_FIELD = 2,
};

static void add_entry(fa_cost_report *report, uint32_t map, const char *key, ProtobufCWireType type,
                      const void *value, size_t value_size)
{
    uint8_t key_length[FA_VARINT_MAX];
    size_t key_size = strlen(key);
    size_t size = 1 + fa_varint_write(key_length, key_size) + key_size + 1 + value_size;

    uint8_t *start = report->encoded + report->used;
    uint8_t *at = start + fa_varint_write(start, size);
    *at++ = (uint8_t)fa_bytes_tag(KEY_FIELD);
    at += fa_varint_write(at, key_size);
    at = mempcpy(at, key, key_size);
    *at++ = (uint8_t)(VALUE_FIELD << 3 | type);
    at = mempcpy(at, value, value_size);

    report->used += (size_t)(at - start);
    report->entries[report->message.base.n_unknown_fields++] = (ProtobufCMessageUnknownField){
        map, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, (size_t)(at - start), start};
}

static uint64_t wall_time(const fa_request *request, size_t row, uint64_t now)
{
    uint64_t wall = request->record.phases[row].times[FA_WALL];
    for (size_t i = 0; i < request->stack.depth; i++) {
        if (request->stack.frames[i].tag == row) {
            wall += now - request->stack.frames[i].started;
        }
    }
    return wall;
}

static void report_seconds(const fa_request *request, fa_cost_report *report)
{
    uint64_t now = fa_now();
    for (size_t row = 0; row < request->record.count; row++) {
        const char *path = request->meter->phases.all[request->record.phases[row].phase].path.text;
        double seconds = fa_seconds(wall_time(request, row, now));
        add_entry(report, SECONDS_FIELD, path, PROTOBUF_C_WIRE_TYPE_64BIT, &seconds, sizeof seconds);
    }
}

static void report_bytes(const fa_request *request, fa_cost_report *report)
{
    for (fa_bytes_kind kind = 0; kind < FA_BYTES_KINDS; kind++) {
        if (request->record.bytes[kind] > 0 || fa_bytes_kind_is_wire(kind)) {
            uint8_t count[FA_VARINT_MAX];
            size_t size = fa_varint_write(count, request->record.bytes[kind]);
            add_entry(report, BYTES_FIELD, fa_bytes_kind_name(kind), PROTOBUF_C_WIRE_TYPE_VARINT, count,
                      size);
        }
    }
}

void fa_request_report(const fa_request *request, fa_cost_report *report)
{
    report->message = (Fedagg__V1__Cost)FEDAGG__V1__COST__INIT;
    report->message.base.unknown_fields = report->entries;
    report->used = 0;
    if (request && fa_row_set_has(request->meter->measurements, FA_WALL)) {
        report_seconds(request, report);
    }
    if (request && fa_row_set_has(request->meter->accessors, FA_ACCESSOR_REQUEST)) {
        report_bytes(request, report);
    }
}

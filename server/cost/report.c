/* A record as the Cost message of a receipt or a refusal. */
#include "core/clock.h"
#include "server/cost/meter.h"
#include "server/cost/request.h"

_Static_assert((int)FA_RECORD_PHASES <= (int)FA_COST_ENTRIES, "a report holds any record");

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
        Fedagg__V1__Cost__SecondsEntry *entry = &report->seconds[row];
        *entry = (Fedagg__V1__Cost__SecondsEntry)FEDAGG__V1__COST__SECONDS_ENTRY__INIT;
        entry->key = request->meter->phases.all[request->record.phases[row].phase].path.text;
        entry->value = fa_seconds(wall_time(request, row, now));
        report->second_rows[report->message.n_seconds++] = entry;
    }
}

static void report_bytes(const fa_request *request, fa_cost_report *report)
{
    for (fa_bytes_kind kind = 0; kind < FA_BYTES_KINDS; kind++) {
        if (request->record.bytes[kind] > 0 || fa_bytes_kind_is_wire(kind)) {
            Fedagg__V1__Cost__BytesEntry *entry = &report->bytes[kind];
            *entry = (Fedagg__V1__Cost__BytesEntry)FEDAGG__V1__COST__BYTES_ENTRY__INIT;
            entry->key = (char *)fa_bytes_kind_name(kind);
            entry->value = request->record.bytes[kind];
            report->byte_rows[report->message.n_bytes++] = entry;
        }
    }
}

void fa_request_report(const fa_request *request, fa_cost_report *report)
{
    report->message = (Fedagg__V1__Cost)FEDAGG__V1__COST__INIT;
    report->message.seconds = report->second_rows;
    report->message.bytes = report->byte_rows;
    if (request && fa_row_set_has(request->meter->measurements, FA_WALL)) {
        report_seconds(request, report);
    }
    if (request && fa_row_set_has(request->meter->accessors, FA_ACCESSOR_REQUEST)) {
        report_bytes(request, report);
    }
}

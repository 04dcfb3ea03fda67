#include "server/base/cost/record.h"

#include <string.h>

void fa_record_clear(fa_record *record)
{
    memset(record->bytes, 0, sizeof record->bytes);
    record->count = 0;
}

fa_phase_cost *fa_record_row(fa_record *record, const fa_phase *phase)
{
    if (!phase) {
        return NULL;
    }
    for (size_t i = 0; i < record->count; i++) {
        if (record->phases[i].phase == phase->index) {
            return &record->phases[i];
        }
    }
    if (record->count == FA_RECORD_PHASES) {
        return NULL;
    }
    record->phases[record->count] = (fa_phase_cost){.phase = phase->index};
    return &record->phases[record->count++];
}

const char *fa_bytes_kind_name(fa_bytes_kind kind)
{
    static const char *const names[FA_BYTES_KINDS] = {
        [FA_BYTES_IN] = "in",
        [FA_BYTES_OUT] = "out",
        [FA_BYTES_DISK_WRITTEN] = "disk_written",
        [FA_BYTES_DISK_READ] = "disk_read",
    };
    return names[kind];
}

#include "server/model/delta.h"

#include <string.h>

#include "core/checked.h"
#include "core/pager.h"
#include "kernels/quantize/quantize.h"

uint64_t fa_delta_scales_at(uint64_t first)
{
    return fa_divide_up(first, FA_QUANTIZE_BLOCK) * sizeof(float);
}

uint64_t fa_delta_codes_at(const fa_entry *entry, uint64_t first)
{
    return fa_delta_scales_at(entry->elements) + first;
}

uint64_t fa_delta_part_bytes(const fa_schema_rules *rules, const fa_entry *entry)
{
    uint64_t bytes = fa_delta_codes_at(entry, entry->elements);
    return rules->has_deltas && entry->purpose == FA_PARAMETER && !entry->frozen && bytes < entry->bytes
               ? bytes
               : 0;
}

void fa_delta_clear_part(const fa_entry *entry, char *part)
{
    const float scale = FA_QUANTIZE_NO_CHANGE;
    uint64_t codes = fa_delta_codes_at(entry, 0);
    for (uint64_t block = 0; block < codes / sizeof scale; block++) {
        fa_pager_trim_at(block);
        memcpy(part + block * sizeof scale, &scale, sizeof scale);
    }
    fa_pager_zero(part + codes, entry->elements);
}

/* Under --aggregator external, the round's updates are buffered for an admin, whose result takes their place.
 */
#include "server/aggregate/rules/rule.h"

/* An admin's result is staged like any update, and usually comes as f64. */
static uint64_t result_bytes(const fa_schema *schema)
{
    uint64_t bytes = 0;
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        bytes += entry->frozen || !entry->peak ? entry->bytes : entry->elements * sizeof(double);
    }
    return bytes;
}

const fa_rule fa_rule_external = {.buffers_updates = true, .is_external = true, .disk = result_bytes};

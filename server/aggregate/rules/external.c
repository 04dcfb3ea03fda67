#include "server/aggregate/rules/external.h"

#include <string.h>

#include "server/aggregate/rules/rule.h"

uint64_t fa_external_fingerprint(const fa_update_buffer *update_buffer)
{
    fa_digest chain = {0};
    for (size_t i = 0; i < update_buffer->count; i++) {
        const fa_staged_update *update = update_buffer->updates[i];
        const fa_update_meta *meta = &update->meta;
        fa_digest link[] = {chain, fa_digest_of(meta->client, strlen(meta->client)),
                            fa_digest_of(&meta->header_hash, sizeof meta->header_hash), meta->digest,
                            fa_digest_of(update->terms, sizeof update->terms)};
        chain = fa_digest_of(link, sizeof link);
    }
    uint64_t fingerprint;
    memcpy(&fingerprint, chain.bytes, sizeof fingerprint);
    return fingerprint | 1;
}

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

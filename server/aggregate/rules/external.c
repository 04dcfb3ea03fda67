#include "server/aggregate/rules/external.h"

#include <string.h>

uint64_t fa_external_seal(const fa_shelf *shelf)
{
    fa_digest chain = {0};
    for (size_t i = 0; i < shelf->count; i++) {
        const fa_update *update = shelf->updates[i];
        const fa_claim *claim = &update->claim;
        fa_digest link[] = {chain, fa_digest_of(claim->client, strlen(claim->client)),
                            fa_digest_of(&claim->header_hash, sizeof claim->header_hash), claim->digest,
                            fa_digest_of(update->terms, sizeof update->terms)};
        chain = fa_digest_of(link, sizeof link);
    }
    uint64_t seal;
    memcpy(&seal, chain.bytes, sizeof seal);
    return seal | 1;
}

bool fa_external_adopt(fa_combiner *combiner, fa_update *ruling, fa_error *err)
{
    fa_aggregate_reset(&combiner->aggregate);
    return fa_engine_fold(combiner->engine, &ruling, 1, err);
}

/* A ruling is staged like any update, and usually comes as f64. */
static uint64_t ruling_bytes(const fa_schema *schema)
{
    uint64_t bytes = 0;
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        bytes += entry->frozen || !entry->peak ? entry->bytes : entry->elements * sizeof(double);
    }
    return bytes;
}

const fa_rule fa_rule_external = {.shelves = true, .disk = ruling_bytes};

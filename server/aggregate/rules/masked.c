#include "server/aggregate/rules/masked.h"

#include "core/checked.h"
#include "server/aggregate/rules/unmask.h"

enum {
    /* What a round keeps of the protocol's messages. In the largest group, a site has 128 sealed shares of 80
     * bytes, 128 revealed ones of 32, and about 1 KiB of the keys of masks. */
    ROUND_BYTES = 200 << 10,
    SITE_BYTES = 17 << 10,
    GROUP_COPIES = 2, /* of the one group that is being stored */
};

static uint64_t memory(const fa_aggregate_options *options, const fa_schema *schema)
{
    uint64_t sites = options->clients_per_round;
    return ROUND_BYTES + (sites + GROUP_COPIES * fa_min(sites, FA_GROUP_MAX)) * SITE_BYTES +
           fa_unmask_bytes(schema);
}

static uint64_t update_bytes(const fa_schema *schema)
{
    uint64_t bytes = 0;
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        bytes += entry->frozen ? 0 : entry->elements * fa_dtype_size(fa_masked_word(entry));
    }
    return bytes;
}

static bool admit(const fa_staged_update *update, const fa_entry **at_fault, fa_error *err)
{
    (void)at_fault;
    return update->meta.attempt != 0 ||
           fa_fail(err, FA_INCOMPLETE,
                   "this run has --secure-aggregation, so it takes only masked updates; use a client that "
                   "supports it, and give `fedagg push` the round's model as --base");
}

const fa_rule fa_rule_masked = {.is_masked = true,
                                .buffers_updates = true,
                                .needs_whole = true,
                                .takes_noise = true,
                                .memory = memory,
                                .update_bytes = update_bytes,
                                .admit = admit};

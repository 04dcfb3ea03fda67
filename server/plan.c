#include "server/plan.h"

#include "core/checked.h"
#include "server/fold/engine.h"

enum {
    PROGRAM_BYTES = 64 << 20,
    THREADS_IN_PROGRAM = 4, /* whose scratch that covers */
    TENSORS_IN_PROGRAM = 4096,
    TENSOR_BYTES = 2048,
    CONNECTION_BYTES = 64 << 10,
    CLIENT_BYTES = 256,
    /* A checkpoint is worth its writing once the journal is this many times its size, and not tiny. */
    JOURNAL_PER_CHECKPOINT = 8,
    SMALLEST_JOURNAL = 64 << 20,
};

static uint64_t beyond(uint64_t count, uint64_t covered)
{
    return count - fa_min(count, covered);
}

uint64_t fa_plan_journal_limit(const fa_schema *schema)
{
    return fa_max(SMALLEST_JOURNAL, JOURNAL_PER_CHECKPOINT * schema->sum_bytes);
}

fa_plan fa_plan_make(const fa_config *config, const fa_schema *schema)
{
    uint64_t clients = fa_max(config->clients_per_round, 1);
    fa_plan plan = {
        .models = 2 * schema->bytes,
        .sums = schema->sum_bytes,
        .staging = config->memory_budget,
        .overhead = PROGRAM_BYTES + beyond(config->threads, THREADS_IN_PROGRAM) * FA_ENGINE_SCRATCH +
                    beyond(schema->count, TENSORS_IN_PROGRAM) * TENSOR_BYTES,
        .connections = fa_min(clients, config->max_connections) * CONNECTION_BYTES,
        .clients = clients * CLIENT_BYTES,
        .upload = schema->bytes,
    };
    plan.memory = plan.models + plan.sums + plan.staging + plan.overhead + plan.connections + plan.clients;

    uint64_t versions = config->rounds > 0 ? config->rounds + 1 : UINT64_MAX;
    versions = config->keep_versions > 0 ? fa_min(versions, config->keep_versions + 1) : versions;
    if (!fa_multiply(versions, schema->bytes, &plan.versions)) {
        plan.versions = UINT64_MAX;
    }
    if (config->durability == FA_DURABLE_UPDATE) {
        uint64_t limit = fa_plan_journal_limit(schema);
        bool fits = schema->bytes <= limit / clients;
        plan.journal = fits ? clients * schema->bytes : limit + schema->bytes + 2 * schema->sum_bytes;
    }
    return plan;
}

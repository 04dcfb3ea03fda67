#include "server/daemon/plan.h"

#include <string.h>

#include "core/checked.h"
#include "rpc/bounds.h"
#include "server/aggregate/combiner.h"
#include "server/round/cohort/cohort.h"
#include "server/run/activity.h"
#include "server/run/options/limits.h"
#include "server/run/release.h"
#include "server/store/bases.h"
#include "server/store/cohort_log.h"
#include "server/store/roster_file.h"

enum {
    PROGRAM_BYTES = 64 << 20,
    THREADS_IN_PROGRAM = 4, /* whose scratch that covers */
    TABLES_IN_PROGRAM = 16 << 20,
    /* What describing a tensor takes, most of it while a file's header is a tree of JSON values. */
    TENSOR_BYTES = 1280,
    AXIS_BYTES = 48,
    NAME_COPIES = 3,
    CONNECTION_BYTES = 64 << 10,
    CLIENT_BYTES = 256,
    MIRRORED_BYTES = 2048, /* a replica's copy of what etcd has on a client: a claim, and two reports */
};

static uint64_t beyond(uint64_t count, uint64_t covered)
{
    return count - fa_min(count, covered);
}

/* Starting and publishing each describe every tensor, and the allocator keeps each thread's memory apart. */
static uint64_t table_bytes(const fa_schema *schema)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < schema->count; i++) {
        const fa_tensor *tensor = schema->entries[i].tensor;
        bytes += TENSOR_BYTES + tensor->rank * AXIS_BYTES + strlen(tensor->name) * NAME_COPIES;
    }
    return 2 * bytes;
}

/* A receipt is remembered for as long as its update could count again. */
static uint64_t async_bytes(const fa_aggregate_options *options, const fa_schema *schema)
{
    return fa_rebaser_bytes(schema) + fa_bases_bytes(schema, options->max_staleness) +
           options->max_staleness * options->clients_per_round * CLIENT_BYTES;
}

static uint64_t algorithm_bytes(const fa_aggregate_options *options, const fa_schema *schema)
{
    const fa_rule *rule = fa_rule_of(options);
    return (rule->buffers_updates ? fa_update_buffer_bytes(schema, options->clients_per_round) : 0) +
           (options->mode == FA_MODE_ASYNC ? async_bytes(options, schema) : 0) +
           (rule->memory ? rule->memory(options, schema) : 0) +
           fa_optimizer_bytes(&options->optimizer, schema);
}

static uint64_t cohort_places(const fa_run_options *run)
{
    return run->cohort.on ? fa_cohort_places(run->aggregate.clients_per_round, run->cohort.over_selection)
                          : 0;
}

/* A roster that cannot be read takes none, since the daemon does not start. */
static uint64_t selection_bytes(const fa_run_options *run)
{
    uint64_t bytes = run->hold ? FA_RELEASE_BYTES : 0;
    if (run->cohort.on) {
        /* Each place is also a client of the round, and a note in each of the cohort worker's two queues. */
        uint64_t places = cohort_places(run);
        bytes += fa_cohort_bytes(places) + 3 * (places + FA_SPARE_PLACE_CHANGES) * CLIENT_BYTES;
    }
    fa_roster roster = {0};
    fa_error ignored;
    if (run->cohort.roster && fa_roster_load(&roster, run->cohort.roster, FA_ROSTER_VERBATIM, &ignored)) {
        bytes += fa_roster_bytes(&roster);
    }
    fa_roster_clear(&roster);
    return bytes;
}

/* A replica also has its mirror's copy of the release and of each place, its clients' requests, and as the
 * leader a second cohort. */
static uint64_t shared_selection_bytes(const fa_run_options *run)
{
    return (run->hold ? FA_RELEASE_BYTES : 0) +
           (run->cohort.on ? 3 * fa_cohort_bytes(cohort_places(run)) : 0);
}

fa_plan fa_plan_make(const fa_config *config, const fa_schema *schema)
{
    const fa_run_options *run = &config->run;
    const fa_aggregate_options *aggregate = &run->aggregate;
    uint64_t clients = fa_max(aggregate->clients_per_round, 1);
    fa_plan plan = {
        .models = 2 * schema->bytes,
        .sums = schema->sum_bytes * (config->cluster.endpoints ? 2 : 1), /* a leader merges into its second */
        .algorithm = algorithm_bytes(aggregate, schema) + selection_bytes(run) +
                     (config->cluster.endpoints ? shared_selection_bytes(run) : 0),
        .staging = run->memory_budget,
        .overhead = PROGRAM_BYTES + beyond(aggregate->threads, THREADS_IN_PROGRAM) * FA_ENGINE_SCRATCH +
                    beyond(table_bytes(schema), TABLES_IN_PROGRAM) + (config->http ? fa_activity_bytes() : 0),
        .connections = fa_min(clients, config->max_connections) *
                       (uint64_t)(CONNECTION_BYTES + (config->access.tls_cert ? FA_RPC_TLS_A_CONNECTION : 0)),
        .clients = clients * (uint64_t)(CLIENT_BYTES + (config->cluster.endpoints ? MIRRORED_BYTES : 0)),
        .quotas = FA_HEADER_OVERDRAFT + FA_RPC_MESSAGE_QUOTA + FA_RPC_HELD_QUOTA +
                  aggregate->threads * FA_RPC_MAX_UNPACKED,
        .upload = schema->bytes,
    };
    plan.memory = plan.models + plan.sums + plan.algorithm + plan.staging + plan.overhead + plan.connections +
                  plan.clients;

    uint64_t versions = run->rounds > 0 ? run->rounds + 1 : UINT64_MAX;
    uint64_t kept = fa_max(run->keep_versions, fa_staleness_limit(aggregate) + 1) + 1 +
                    (*run->keep_best.metric != '\0'); /* one is being written */
    versions = run->keep_versions > 0 ? fa_min(versions, kept) : versions;
    if (!fa_multiply(versions, schema->bytes + fa_optimizer_describe(&aggregate->optimizer, schema).size,
                     &plan.versions)) {
        plan.versions = UINT64_MAX;
    }
    if (fa_rule_of(aggregate)->buffers_updates) {
        plan.journal = fa_buffered_round_bytes(run, schema);
    } else if (run->durability == FA_DURABLE_UPDATE) {
        uint64_t limit = fa_journal_size_limit(schema);
        bool fits = schema->bytes <= limit / clients;
        plan.journal = fits ? clients * schema->bytes : limit + schema->bytes + 2 * schema->sum_bytes;
    }
    plan.journal += run->cohort.on || run->hold ? fa_cohort_log_limit(cohort_places(run)) : 0;
    return plan;
}

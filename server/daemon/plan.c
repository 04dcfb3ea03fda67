#include "server/daemon/plan.h"

#include <string.h>

#include "core/checked.h"
#include "core/model.h"
#include "core/pager.h"
#include "server/aggregate/combiner.h"
#include "server/daemon/config/shares.h"
#include "server/round/cohort/cohort.h"
#include "server/round/participants.h"
#include "server/run/activity.h"
#include "server/run/options/limits.h"
#include "server/run/release.h"
#include "server/store/bases.h"
#include "server/store/cohort_log.h"
#include "server/store/delta.h"
#include "server/store/roster_file.h"

enum {
    /* Code, libraries, the buffers for records, and each disk worker's scratch for sparse updates. */
    PROGRAM_BYTES = 28 << 20,
    THREAD_BYTES = 1 << 20, /* the stacks and buffers of a fold thread and an event loop */
    MOST_STATE_ARRAYS = 3,
    /* The fold and the norms each keep a few numbers for every stretch of a tensor. */
    ELEMENTS_A_TABLE_BYTE = 1024,
    /* What describing a tensor takes, most of it while a file's header is a tree of JSON values. */
    TENSOR_BYTES = 1344,
    AXIS_BYTES = 48,
    NAME_COPIES = 3,
    METADATA_COPIES = 6, /* in the models, and in a file's header as text and as a tree */
    CLIENT_BYTES = 256,
    MIRRORED_BYTES = 2048, /* a replica's copy of what etcd has on a client: a claim, and two reports */
};

static uint64_t beyond(uint64_t count, uint64_t covered)
{
    return count - fa_min(count, covered);
}

/* A tokenizer makes it megabytes. A daemon that has no model yet plans with an empty schema. */
static uint64_t metadata_bytes(const fa_schema *schema)
{
    return schema->model ? fa_model_metadata_bytes(schema->model) : 0;
}

/* Starting and publishing each describe every tensor, and the allocator keeps each thread's memory apart. */
static uint64_t table_bytes(const fa_schema *schema)
{
    uint64_t bytes = metadata_bytes(schema) * METADATA_COPIES;
    uint64_t elements = 0;
    for (size_t i = 0; i < schema->count; i++) {
        const fa_tensor *tensor = schema->entries[i].tensor;
        bytes += TENSOR_BYTES + tensor->rank * AXIS_BYTES + strlen(tensor->name) * NAME_COPIES;
        elements += schema->entries[i].elements;
    }
    return 2 * bytes + elements / ELEMENTS_A_TABLE_BYTE;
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

static uint64_t overhead_bytes(const fa_config *config, const fa_schema *schema)
{
    return PROGRAM_BYTES + config->run.aggregate.threads * (FA_ENGINE_SCRATCH + THREAD_BYTES) +
           table_bytes(schema) + (config->http ? fa_activity_bytes() : 0);
}

static uint64_t connection_bytes(const fa_config *config, uint64_t clients)
{
    const fa_shares *shares = &config->shares;
    return shares->max_calls > 0 ? config->max_connections * fa_connection_bytes(config) +
                                       (shares->max_calls - config->max_connections) * FA_CALL_BYTES
                                 : fa_min(clients, config->max_connections) * fa_connection_bytes(config);
}

/* A limit that was given must also hold if every round has new names, and if others ask for tasks. The names
 * are those of the open round, of the remembered rounds, and of clients who are absent. */
static uint64_t client_bytes(const fa_config *config, uint64_t clients)
{
    const fa_run_options *run = &config->run;
    uint64_t names =
        run->memory_limit > 0 ? (FA_REMEMBERED_ROUNDS + 2) * clients + run->spare_names : clients;
    return names * CLIENT_BYTES + (config->cluster.endpoints ? clients * MIRRORED_BYTES : 0);
}

/* A relay makes no delta, but receives its parent's. */
static uint64_t made_delta_bytes(const fa_config *config, const fa_schema *schema)
{
    return fa_has_parent(&config->upstream) ? 0 : schema->delta_bytes;
}

/* A chain is sent only if it is smaller than the model. */
static uint64_t received_delta_bytes(const fa_config *config, const fa_schema *schema)
{
    return fa_has_parent(&config->upstream) && schema->delta_bytes > 0 ? schema->bytes : 0;
}

/* Between two trims each thread goes through a slice of the model, of the sums, and of each array of the
 * optimiser's state, and may map a folio more than it touches. */
static uint64_t window_bytes(const fa_config *config, const fa_schema *schema, uint64_t state)
{
    uint64_t elements = 0;
    for (size_t i = 0; i < schema->count; i++) {
        elements += schema->entries[i].frozen ? 0 : schema->entries[i].elements;
    }
    uint64_t state_arrays =
        fa_min(fa_divide_up(state / fa_max(elements, 1), sizeof(float)), MOST_STATE_ARRAYS);
    state_arrays += schema->delta_bytes > 0 ? 2 : 0; /* a delta's scales and its codes */
    return config->shares.window +
           config->run.aggregate.threads * (2 + state_arrays) * (uint64_t)(FA_PAGER_SLICE + FA_PAGER_FOLIO);
}

/* Places an array as the pager will. Returns its size if it is paged, and otherwise adds that to `term`. */
static uint64_t place(uint64_t size, uint64_t *left, uint64_t *term)
{
    if (size > *left) {
        return size;
    }
    *left -= size;
    *term += size;
    return 0;
}

/* The arrays are in the order in which a run allocates them. */
static void place_arrays(fa_plan *plan, const fa_config *config, const fa_schema *schema,
                         uint64_t state_bytes)
{
    uint64_t left = plan->allowance;
    uint64_t values = place(schema->bytes, &left, &plan->models);
    uint64_t sums = place(schema->sum_bytes, &left, &plan->sums);
    uint64_t state = place(state_bytes, &left, &plan->algorithm);
    state += place(made_delta_bytes(config, schema), &left, &plan->algorithm);
    uint64_t merged = place(config->cluster.endpoints ? schema->sum_bytes : 0, &left, &plan->sums);
    uint64_t received = place(schema->bytes, &left, &plan->models);
    /* A first model's file is gone before a round needs the room. A relay receives a model in every round. */
    uint64_t fetched = fa_has_parent(&config->upstream) ? received : 0;
    fetched += place(received_delta_bytes(config, schema), &left, &plan->models);
    plan->scratch = values + sums + state + merged + fetched;
    plan->all_fit = plan->scratch + received == 0;

    uint64_t batches = fa_divide_up(fa_max(config->run.aggregate.clients_per_round, 1), FA_MAX_BATCH);
    bool is_standalone = !config->cluster.endpoints && !fa_has_parent(&config->upstream);
    if (is_standalone && !fa_needs_whole_sums(&config->run.aggregate)) {
        batches--; /* the closing pass folds the last one without storing its sums */
    }
    plan->scratch_io = values + batches * sums + state + merged + fetched;
}

static void plan_memory(fa_plan *plan, const fa_config *config, const fa_schema *schema)
{
    const fa_run_options *run = &config->run;
    const fa_shares *shares = &config->shares;
    uint64_t clients = fa_max(run->aggregate.clients_per_round, 1);
    uint64_t state = fa_optimizer_describe(&run->aggregate.optimizer, schema).size;
    plan->algorithm = algorithm_bytes(&run->aggregate, schema) - state - made_delta_bytes(config, schema) +
                      selection_bytes(run) + (config->cluster.endpoints ? shared_selection_bytes(run) : 0);
    plan->window = window_bytes(config, schema, state);
    plan->staging = run->memory_budget;
    plan->overhead = overhead_bytes(config, schema);
    plan->connections = connection_bytes(config, clients);
    plan->clients = client_bytes(config, clients);
    plan->quotas = run->header_overdraft + shares->message_quota + shares->held_quota +
                   run->aggregate.threads * shares->most_unpacked;
    uint64_t others = plan->staging + plan->overhead + plan->connections + plan->clients +
                      (run->memory_limit > 0 ? plan->quotas : 0);
    plan->fixed = others + plan->algorithm + plan->window;
    /* The default limit is never refused as too small, and paging less than a window would save nothing. */
    plan->allowance = fa_max(beyond(shares->limit, plan->fixed), run->memory_limit > 0 ? 0 : shares->window);

    place_arrays(plan, config, schema, state);
    if (plan->all_fit) {
        plan->window = fa_min(plan->window, schema->bytes); /* only a model's file is ever mapped */
    }
    plan->memory = others + plan->algorithm + plan->window + plan->models + plan->sums;
}

static void plan_disk(fa_plan *plan, const fa_run_options *run, const fa_schema *schema)
{
    const fa_aggregate_options *aggregate = &run->aggregate;
    uint64_t clients = fa_max(aggregate->clients_per_round, 1);
    uint64_t version = schema->bytes + fa_optimizer_describe(&aggregate->optimizer, schema).size +
                       fa_delta_file_bytes(schema) + metadata_bytes(schema);
    uint64_t versions = run->rounds > 0 ? run->rounds + 1 : UINT64_MAX;
    uint64_t kept = fa_max(run->keep_versions, fa_staleness_limit(aggregate) + 1) + 1 +
                    (*run->keep_best.metric != '\0'); /* one is being written */
    versions = run->keep_versions > 0 ? fa_min(versions, kept) : versions;
    if (!fa_multiply(versions, version, &plan->versions)) {
        plan->versions = UINT64_MAX;
    }
    if (fa_rule_of(aggregate)->buffers_updates) {
        plan->journal = fa_buffered_round_bytes(run, schema);
    } else if (run->durability == FA_DURABLE_UPDATE) {
        uint64_t limit = fa_journal_size_limit(schema);
        bool fits = schema->bytes <= limit / clients;
        plan->journal = fits ? clients * schema->bytes : limit + schema->bytes + 2 * schema->sum_bytes;
    }
    plan->journal += run->cohort.on || run->hold ? fa_cohort_log_limit(cohort_places(run)) : 0;
    plan->upload = fa_rule_update_bytes(aggregate, schema);
    /* Whoever keeps every version can move old ones away. */
    plan->least_stored = (run->keep_versions > 0 ? fa_min(plan->versions, INT64_MAX) : 2 * version) +
                         fa_max(plan->journal, plan->upload);
}

fa_plan fa_plan_make(const fa_config *config, const fa_schema *schema)
{
    fa_plan plan = {0};
    plan_memory(&plan, config, schema);
    plan_disk(&plan, &config->run, schema);
    return plan;
}

/* The default shares grow with the limit, but more slowly, so this ends after a few steps. */
uint64_t fa_plan_least_limit(const fa_config *config, const fa_schema *schema, uint64_t from, uint64_t unit)
{
    fa_config trial = *config;
    for (uint64_t needed = fa_max(from, 1);;) {
        trial.run.memory_limit = fa_round_up(needed, unit);
        fa_shares_fill(&trial);
        needed = fa_plan_make(&trial, schema).fixed;
        if (needed <= trial.run.memory_limit) {
            return trial.run.memory_limit;
        }
    }
}

#include "server/daemon/resources.h"

#include <inttypes.h>
#include <link.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "core/checked.h"
#include "server/aggregate/optimizer/optimizer.h"
#include "server/aggregate/rules/rule.h"
#include "server/base/disk_workers.h"
#include "server/base/machine.h"
#include "server/daemon/memory_limit.h"
#include "server/daemon/plan.h"
#include "server/run/journal/checkpoint.h"
#include "server/run/options/limits.h"

enum {
    RESIDENT_PROGRAM = 16 << 20, /* what a daemon keeps in memory with a tiny model */
    OUTPUT_THREADS = 2,          /* for a standard output and a standard error that are pipes */
    LEAST_STACK = 256 << 10,
    BASIC_DESCRIPTORS = 32,
    DESCRIPTORS_A_THREAD = 4,
    /* What a version's header has besides its tensors, and the least that these records take. */
    VERSION_METADATA = 1024,
    LEDGER_ENTRY = 80,
    HISTORY_RECORD = 96,
};

/* ---- Threads */

/* Besides the main thread and those of the outputs. The four are the run table's thread and the commit,
 * evaluation and cohort workers; a later run may need the last. A replica's cluster worker and etcd thread
 * replace the commit and evaluation workers. */
static uint64_t count_threads(const fa_config *config)
{
    return 2 * config->run.aggregate.threads + FA_DISK_WORKERS + 4 + config->run.aggregate.secure.on +
           fa_has_parent(&config->upstream) + (config->meter.trace_path != NULL) +
           (config->meter.log_path != NULL);
}

static void *wait_for_unlock(void *mutex)
{
    pthread_mutex_lock(mutex);
    pthread_mutex_unlock(mutex);
    return NULL;
}

/* The limit on processes is shared with the user's other programs, so only a trial can tell what is left of
 * it. A run's own threads would find out too late, since they start when a client supplies the model. */
static bool check_threads(const fa_config *config, fa_error *err)
{
    uint64_t wanted = count_threads(config);
    pthread_t *threads = calloc(wanted, sizeof *threads);
    if (!threads) {
        return fa_fail_memory(err);
    }
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    uint64_t started = 0;
    while (started < wanted && pthread_create(&threads[started], NULL, wait_for_unlock, &mutex) == 0) {
        started++;
    }
    pthread_mutex_unlock(&mutex);
    for (uint64_t i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
    }
    free(threads);
    return started == wanted || fa_fail(err, FA_LIMIT_EXCEEDED,
                                        "with --threads %" PRIu64 " the server needs %" PRIu64
                                        " more threads, but can start only %" PRIu64
                                        "; raise the limit on processes (ulimit -u, or the control group's "
                                        "pids.max), or lower --threads",
                                        config->run.aggregate.threads, wanted, started);
}

static uint64_t stack_size(void)
{
    size_t each = 0;
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &each);
    pthread_attr_destroy(&defaults);
    return each;
}

static bool check_stack(fa_error *err)
{
    return stack_size() >= LEAST_STACK ||
           fa_fail(err, FA_LIMIT_EXCEEDED,
                   "each thread needs a stack of %s, but the limit on stack size (ulimit -s) is %s",
                   fa_name_bytes(LEAST_STACK).text, fa_name_bytes(stack_size()).text);
}

/* ---- Open files */

/* Connections may take half of the limit, so each file that an old version keeps open counts twice. */
static bool check_descriptors(const fa_aggregate_options *options, fa_error *err)
{
    uint64_t bases = fa_staleness_limit(options);
    uint64_t deltas = options->download_compression == FA_DOWNLOADS_WHOLE
                          ? 0
                          : (bases + 1) * FA_MAX_DELTA_CHAIN + FA_MAX_UNSHARED_DELTAS;
    uint64_t needed = BASIC_DESCRIPTORS + DESCRIPTORS_A_THREAD * options->threads + 2 * bases + deltas;
    uint64_t limit = fa_process_limit(RLIMIT_NOFILE);
    return needed <= limit || fa_fail(err, FA_LIMIT_EXCEEDED,
                                      "the server needs %" PRIu64
                                      " open files, but the limit on open files (ulimit -n) is %" PRIu64
                                      "; raise it, or lower --threads%s",
                                      needed, limit, bases > 0 ? " or --max-staleness" : "");
}

/* ---- Memory */

static int add_image(struct dl_phdr_info *image, size_t size, void *bytes)
{
    (void)size;
    for (size_t i = 0; i < image->dlpi_phnum; i++) {
        *(uint64_t *)bytes += image->dlpi_phdr[i].p_type == PT_LOAD ? image->dlpi_phdr[i].p_memsz : 0;
    }
    return 0;
}

/* The program and its libraries. */
static uint64_t image_bytes(void)
{
    uint64_t bytes = 0;
    dl_iterate_phdr(add_image, &bytes);
    return bytes;
}

static uint64_t machine_bytes(void)
{
    struct sysinfo machine;
    return sysinfo(&machine) == 0 ? (machine.totalram + machine.totalswap) * machine.mem_unit : UINT64_MAX;
}

static bool fail_memory(const fa_config *config, const fa_schema *schema, uint64_t needed,
                        const char *limit_name, uint64_t limit, fa_error *err)
{
    fa_name subject = {"the server"};
    if (schema->bytes > 0) {
        subject = fa_name_of("a model of %.32s", fa_name_bytes(schema->bytes).text);
    }
    return fa_fail(
        err, FA_LIMIT_EXCEEDED,
        "%s needs %s of memory, and the server has %s, which is %s. That need is with --aggregator %s, "
        "--optimizer %s, --threads %" PRIu64 " and a --memory-budget of %s%s",
        subject.text, fa_name_bytes(needed).text, fa_name_bytes(limit).text, limit_name,
        config->run.aggregate.aggregator, config->run.aggregate.optimizer.name, config->run.aggregate.threads,
        fa_name_bytes(config->run.memory_budget).text,
        fa_is_state_in_memory(config)
            ? ". Scratch files would not help, since --state-dir is in memory (tmpfs)"
            : "");
}

static bool check_memory(const fa_config *config, const fa_schema *schema, fa_error *err)
{
    fa_plan plan = fa_plan_make(config, schema);
    const fa_rule *rule = fa_rule_of(&config->run.aggregate);
    /* `ulimit` counts what is mapped, whether or not it is ever touched. */
    uint64_t mapped = plan.memory + plan.scratch + (count_threads(config) + OUTPUT_THREADS) * stack_size() +
                      (rule->address_space ? rule->address_space(&config->run.aggregate) : 0);
    /* The others count what is in use. A second model is there only briefly, the system can drop the pages of
     * a file on disk, and a round may not fill the staging budget. */
    uint64_t resident = RESIDENT_PROGRAM + fa_min(plan.models, schema->bytes) + plan.sums + plan.algorithm +
                        plan.clients + (plan.scratch > 0 && fa_is_state_in_memory(config) ? plan.scratch : 0);
    uint64_t clients = fa_max(config->run.aggregate.clients_per_round, 1);
    uint64_t staged = plan.upload <= plan.staging / clients ? clients * plan.upload : plan.staging;
    uint64_t group = fa_cgroup_limits("").memory_bytes;
    bool is_budget_ample =
        plan.staging > group / 4; /* more than any default, so the operator expects its use */
    const struct {
        const char *name;
        uint64_t limit, needed;
    } limits[] = {
        {"the machine's memory and swap", machine_bytes(), resident + staged},
        {"its control group's limit (cgroup memory.max)", group,
         resident + (is_budget_ample ? plan.staging : staged)},
        {"its limit on address space (ulimit -v)", fa_process_limit(RLIMIT_AS), mapped + image_bytes()},
        {"its limit on data size (ulimit -d)", fa_process_limit(RLIMIT_DATA), mapped},
    };
    for (size_t i = 0; i < FA_COUNT(limits); i++) {
        if (limits[i].needed > limits[i].limit) {
            return fail_memory(config, schema, limits[i].needed, limits[i].name, limits[i].limit, err);
        }
    }
    return true;
}

/* ---- File sizes */

static bool check_file_sizes(const fa_config *config, const fa_schema *schema, fa_error *err)
{
    const fa_aggregate_options *aggregate = &config->run.aggregate;
    bool takes_checkpoints = config->run.durability == FA_DURABLE_UPDATE &&
                             !fa_rule_of(aggregate)->buffers_updates && aggregate->clients_per_round > 1 &&
                             schema->count > 0;
    const struct {
        const char *name;
        uint64_t size;
    } files[] = {
        {"a version of the model",
         schema->bytes + (schema->listing ? strlen(schema->listing) : 0) + VERSION_METADATA},
        {"an update", fa_rule_update_bytes(aggregate, schema)},
        {"the state of the --optimizer",
         fa_optimizer_describe(&aggregate->optimizer, schema).size + VERSION_METADATA},
        {"a checkpoint of the round's sums", takes_checkpoints ? fa_checkpoint_bytes(schema) : 0},
        {"a scratch file for the sums", fa_plan_make(config, schema).scratch > 0 ? schema->sum_bytes : 0},
        {"the ledger of --clients-per-round updates", aggregate->clients_per_round * LEDGER_ENTRY},
        {"the history of --rounds rounds", config->run.rounds * HISTORY_RECORD},
        {"a cost log of --cost-log-limit", config->meter.log_path ? config->meter.log_limit : 0},
    };
    size_t largest = 0;
    for (size_t i = 0; i < FA_COUNT(files); i++) {
        largest = files[i].size > files[largest].size ? i : largest;
    }
    uint64_t limit = fa_process_limit(RLIMIT_FSIZE);
    return files[largest].size <= limit ||
           fa_fail(err, FA_LIMIT_EXCEEDED, "%s takes %s, but the limit on file size (ulimit -f) is %s",
                   files[largest].name, fa_name_bytes(files[largest].size).text, fa_name_bytes(limit).text);
}

/* ---- All of them */

bool fa_resources_check(const fa_config *config, const fa_schema *schema, fa_error *err)
{
    return check_memory(config, schema, err) && check_file_sizes(config, schema, err) &&
           check_descriptors(&config->run.aggregate, err);
}

bool fa_resources_prepare(const fa_config *config, fa_error *err)
{
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
#ifdef __GLIBC__
    if (fa_process_limit(RLIMIT_AS) != UINT64_MAX) {
        mallopt(M_ARENA_MAX, 1); /* each thread's own arena would reserve 64 MiB of the address space */
    }
#endif
    fa_memory_limit_open(config);
    /* A figure for --memory-limit that left out the model would only be refused again. */
    return check_stack(err) && (config->run.memory_limit > 0 || fa_resources_check_idle(config, err)) &&
           check_threads(config, err);
}

bool fa_resources_check_idle(const fa_config *config, fa_error *err)
{
    return fa_limits_check_stored(&config->run, &(fa_schema){0}, FA_RUN_NEW, err);
}

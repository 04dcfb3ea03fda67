#include "server/daemon/memory_limit.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "core/checked.h"
#include "core/fs.h"
#include "core/model.h"
#include "core/pager.h"
#include "core/text.h"
#include "server/base/options/units.h"

enum {
    RECORDS_MARGIN = 2 << 20, /* for the state directory's reserve, headers, ledgers and logs */
    /* A model that must be unpacked to be loaded stays in memory beside the run's arrays, up to eight times
     * its own size in all. It is ordinary memory only if that leaves room for them. */
    ARRAYS_TO_MODEL = 8,
};

/* A model is loaded before the state directory is made, and its nearest parent is on the same disk. */
static fa_path scratch_directory(const fa_config *config)
{
    return fa_path_nearest(config->run.state_dir);
}

bool fa_is_state_in_memory(const fa_config *config)
{
    struct statfs disk;
    return statfs(scratch_directory(config).text, &disk) == 0 &&
           (disk.f_type == TMPFS_MAGIC || (uint32_t)disk.f_type == RAMFS_MAGIC);
}

static void configure(const fa_config *config, uint64_t allowance)
{
    fa_pager_configure(&(fa_pager_options){scratch_directory(config).text, allowance, config->shares.window});
}

void fa_memory_limit_open(const fa_config *config)
{
    configure(config, fa_plan_make(config, &(fa_schema){0}).allowance / ARRAYS_TO_MODEL);
}

/* A figure that is rounded to the nearest might be too little. */
static fa_name spell_enough(uint64_t bytes)
{
    return fa_name_of("%" PRIu64 "MiB", fa_divide_up(bytes, FA_MIB));
}

static bool check_limit(const fa_config *config, const fa_schema *schema, const fa_plan *plan, fa_error *err)
{
    const fa_aggregate_options *aggregate = &config->run.aggregate;
    const fa_shares *shares = &config->shares;
    if (config->run.memory_limit == 0 || plan->fixed <= shares->limit) {
        return true;
    }
    bool has_own_shares =
        !shares->has_default_threads || !shares->has_default_budget || !shares->has_default_connections;
    fa_name model = schema->count > 0 ? fa_name_of("%zu tensors", schema->count) : (fa_name){"any model"};
    if (schema->model && fa_model_metadata_bytes(schema->model) >= FA_MIB) {
        FA_APPEND(model.text, " and %s of metadata, such as a tokenizer,",
                  fa_name_bytes(fa_model_metadata_bytes(schema->model)).text);
    }
    return fa_fail(err, FA_LIMIT_EXCEEDED,
                   "--memory-limit %s is too small for %s with --aggregator %s, --optimizer %s%s%s and "
                   "--clients-per-round %" PRIu64 "; --memory-limit %s would do%s",
                   fa_spell_size(shares->limit).text, model.text, aggregate->aggregator,
                   aggregate->optimizer.name, config->run.cohort.on ? ", a cohort" : "",
                   config->run.hold ? ", --hold" : "", aggregate->clients_per_round,
                   spell_enough(fa_plan_least_limit(config, schema, shares->limit, FA_MIB)).text,
                   has_own_shares ? ", or less with a lower --threads, --memory-budget or --max-connections"
                                  : "");
}

/* An array cannot move to a scratch file while other threads use it. */
static bool check_arrays_in_place(const fa_config *config, const fa_plan *plan, fa_error *err)
{
    return config->run.memory_limit == 0 || fa_pager_usage().ordinary <= plan->allowance ||
           fa_fail(err, FA_LIMIT_EXCEEDED,
                   "that needs memory that the model now has, under --memory-limit %s; restart the server "
                   "with the new option, or with a higher limit",
                   fa_spell_size(config->shares.limit).text);
}

/* Scratch files that exist count as free: they are an earlier run's, or hold the model that is arriving. */
static bool check_disk(const fa_config *config, const fa_plan *plan, bool is_new, fa_error *err)
{
    fa_space disk;
    if (!fa_fs_space(scratch_directory(config).text, &disk, err)) {
        return false;
    }
    /* A run that has begun must come up even if its next round has to wait for room. */
    uint64_t needed = plan->scratch + (is_new ? plan->least_stored + RECORDS_MARGIN : 0);
    uint64_t held = fa_pager_usage().scratch;
    return needed - fa_min(needed, held) <= disk.free ||
           fa_fail(err, FA_LIMIT_EXCEEDED,
                   "the model does not fit in %s of memory, so it needs %s of scratch files%s; the disk of "
                   "--state-dir has %s free, and %s would do",
                   fa_name_bytes(config->shares.limit).text, fa_name_bytes(plan->scratch).text,
                   is_new ? ", besides its versions and a round's updates" : "",
                   fa_name_bytes(disk.free + held).text, spell_enough(needed).text);
}

static void log_paging(const fa_config *config, const fa_plan *plan)
{
    if (fa_is_state_in_memory(config)) {
        fa_log_limited(FA_LOG_WARNING,
                       "--state-dir is in memory (tmpfs), so its %s of scratch files take memory beyond "
                       "--memory-limit; put it on a disk",
                       fa_name_bytes(plan->scratch).text);
    } else {
        fa_log(FA_LOG_INFO, "%s of the run's arrays do not fit in %s of memory, and go through scratch files",
               fa_name_bytes(plan->scratch).text, fa_name_bytes(config->shares.limit).text);
    }
}

bool fa_memory_limit_apply(const fa_config *config, const fa_schema *schema, fa_run_moment moment,
                           fa_error *err)
{
    fa_plan plan = fa_plan_make(config, schema);
    if (!check_limit(config, schema, &plan, err)) {
        return false;
    }
    if (schema->count == 0) {
        return true;
    }
    if (moment == FA_RUN_ADJUSTED && !check_arrays_in_place(config, &plan, err)) {
        return false;
    }
    if (plan.scratch > 0 && (moment == FA_RUN_NEW || moment == FA_RUN_LOADING) &&
        !check_disk(config, &plan, moment == FA_RUN_NEW, err)) {
        return false;
    }
    if (plan.scratch > 0 && moment == FA_RUN_LOADING) {
        log_paging(config, &plan);
    }
    /* A first model is in memory while its run is loaded, and must not crowd out the run's own arrays. */
    configure(config, moment == FA_RUN_NEW && !plan.all_fit ? 0 : plan.allowance);
    return true;
}

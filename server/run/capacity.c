#include "server/run/capacity.h"

#include "core/clock.h"
#include "core/pager.h"
#include "server/run/internal.h"
#include "server/run/journal/checkpoint.h"
#include "server/run/options/limits.h"

/* A quota does not show as free space, so a failed write counts as a full disk for this long. It must expire,
 * since a load balancer sends no update to a daemon that is not ready. */
#define FAILURE_COUNTS_FOR (5 * FA_SECOND)

enum {
    RECORDS_MARGIN = 16 << 10 /* for an update's entries in the ledger and the journal */
};

static bool check_budget(const fa_run *run, const fa_run_options *config, fa_run_moment moment, fa_error *err)
{
    return fa_limits_check_stored(config, run->schema, moment, err) &&
           (config->disk_budget == 0 ||
            fa_limits_check_disk(config, run->schema, config->disk_budget, UINT64_MAX, err));
}

/* What the open round has on disk already counts as room for it. */
static bool check_free_space(const fa_run *run, const fa_run_options *config, fa_error *err)
{
    fa_space disk;
    return fa_journal_space(&run->slot->state, &disk, err) &&
           fa_limits_check_disk(config, run->schema, UINT64_MAX, disk.free, err);
}

static void fit_budget(const fa_run *run, const fa_run_options *config)
{
    if (config->disk_budget == 0) {
        bool is_paged = fa_pager_is_paged(run->combiner.aggregate.sums);
        fa_budget_raise_disk_limit(run->slot->budget,
                                   fa_max(fa_buffered_round_bytes(config, run->schema),
                                          is_paged ? fa_paged_round_bytes(config, run->schema) : 0));
    }
}

bool fa_run_check_disk(const fa_run *run, const fa_run_options *config, fa_error *err)
{
    bool ok = check_budget(run, config, FA_RUN_ADJUSTED, err) && check_free_space(run, config, err);
    if (ok) {
        fit_budget(run, config);
    }
    return ok;
}

bool fa_run_check_room_to_start(fa_run *run, fa_error *err)
{
    fa_run_summary progress = fa_run_summarize(run);
    fit_budget(run, &run->options);
    if (progress.finished) {
        return true;
    }
    if (!check_budget(run, &run->options, FA_RUN_LOADED, err)) {
        return false;
    }
    if (check_free_space(run, &run->options, err)) {
        return true;
    }
    /* A run that is under way must come up even so, to serve its versions and to take an admin's commands. */
    bool is_under_way = progress.version > run->slot->state.first_version || progress.accepted > 0;
    if (is_under_way) {
        fa_log(FA_LOG_WARNING, "%s; the round waits until there is room", err->message);
    }
    return is_under_way;
}

bool fa_run_has_room_for_update(fa_run *run, fa_error *why_not)
{
    if (fa_run_summarize(run).finished) {
        return true;
    }
    uint64_t needed = fa_rule_update_bytes(&run->options.aggregate, run->schema) + RECORDS_MARGIN;
    if (fa_run_takes_checkpoints(run) && !fa_coordinator_would_fill(run, 1)) {
        needed += fa_checkpoint_bytes(run->schema);
    }
    if (!fa_slot_has_free_space(run->slot, needed, why_not)) {
        run->staging.failed_at = 0; /* the free space explains any failure, and will show when it is over */
        return false;
    }
    uint64_t failed_at = run->staging.failed_at;
    return failed_at == 0 || fa_now() - failed_at > FAILURE_COUNTS_FOR ||
           fa_fail(why_not, FA_STORAGE_FAILED, "the disk has refused the last update; the log says why");
}

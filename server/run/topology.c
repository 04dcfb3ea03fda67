/* The calls of a run that its topology answers. */
#include "core/clock.h"
#include "server/run/internal.h"

void *fa_run_topology_context(const fa_run *run)
{
    return run->host->topology_context;
}

bool fa_run_admits(fa_run *run, fa_error *why_not)
{
    return !run->topology->admit || run->topology->admit(run, why_not);
}

bool fa_run_is_current(const fa_run *run, uint64_t since)
{
    return !run->topology->is_current || run->topology->is_current(run, since);
}

void fa_run_make_current(fa_run *run)
{
    if (run->topology->make_current) {
        run->topology->make_current(run);
    }
}

void fa_run_control(fa_run *run, fa_admin_command *command)
{
    run->topology->commit_command(run, command);
}

void fa_run_release(fa_run *run, fa_release_command *command)
{
    command->given_at = fa_now();
    run->topology->commit_release(run, command);
}

void fa_run_report(fa_run *run, fa_report *report)
{
    run->topology->commit_report(run, report);
}

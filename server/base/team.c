#include "server/base/team.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "core/clock.h"
#include "core/pager.h"
#include "core/pages.h"
#include "server/base/thread.h"

typedef struct {
    fa_team *team;
    void *scratch;
    fa_thread thread;
} member;

typedef struct {
    fa_team_task *task;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_bool failed;
    fa_error *err; /* filled by the first to fail */
} loop;

struct fa_team {
    fa_monitor monitor;
    loop *open; /* the loop that members may join, or NULL */
    size_t helping;
    uint64_t cpu;
    bool stopping;
    size_t scratch_bytes, count;
    member members[]; /* the first stands for the caller */
};

static void share(loop *work, void *scratch)
{
    fa_error err;
    for (size_t index; !work->failed && (index = work->next++) < work->count;) {
        if (!work->task(work->context, index, scratch, &err) && !atomic_exchange(&work->failed, true)) {
            *work->err = err;
        }
        fa_pager_trim();
    }
}

static void *help(void *argument)
{
    member *self = argument;
    fa_team *team = self->team;
    fa_monitor_enter(&team->monitor);
    while (!team->stopping) {
        loop *work = team->open;
        if (!work) {
            fa_monitor_wait(&team->monitor);
            continue;
        }
        team->helping++;
        fa_monitor_leave(&team->monitor);
        uint64_t before = fa_clock_read(CLOCK_THREAD_CPUTIME_ID);
        share(work, self->scratch);
        uint64_t spent = fa_clock_read(CLOCK_THREAD_CPUTIME_ID) - before;
        fa_monitor_enter(&team->monitor);
        team->cpu += spent;
        team->open = NULL;
        team->helping--;
        pthread_cond_broadcast(&team->monitor.changed);
    }
    fa_monitor_leave(&team->monitor);
    return NULL;
}

fa_team *fa_team_create(size_t members, size_t scratch_bytes, fa_error *err)
{
    fa_team *team = calloc(1, sizeof *team + members * sizeof(member));
    if (!team) {
        fa_fail_memory(err);
        return NULL;
    }
    fa_monitor_init(&team->monitor);
    team->scratch_bytes = scratch_bytes;
    team->count = members;
    for (size_t i = 0; i < members; i++) {
        member *next = &team->members[i];
        next->team = team;
        next->scratch = fa_pages_map(scratch_bytes, err);
        if (!next->scratch || (i > 0 && !fa_thread_start(&next->thread, "fedagg-fold", help, next, err))) {
            fa_team_free(team);
            return NULL;
        }
    }
    return team;
}

void fa_team_free(fa_team *team)
{
    if (!team) {
        return;
    }
    fa_monitor_set(&team->monitor, &team->stopping);
    for (size_t i = 0; i < team->count; i++) {
        fa_thread_join(&team->members[i].thread);
        fa_pages_unmap(team->members[i].scratch, team->scratch_bytes);
    }
    free(team);
}

bool fa_team_run(fa_team *team, fa_team_task *task, void *context, size_t count, bool parallel, fa_error *err)
{
    loop work = {.task = task, .context = context, .count = count, .err = err};
    if (!parallel || count < 2) {
        share(&work, team->members[0].scratch);
        return !work.failed;
    }
    fa_monitor_enter(&team->monitor);
    team->open = &work;
    fa_monitor_leave_changed(&team->monitor);

    share(&work, team->members[0].scratch);

    fa_monitor_enter(&team->monitor);
    team->open = NULL;
    while (team->helping > 0) {
        fa_monitor_wait(&team->monitor);
    }
    fa_monitor_leave(&team->monitor);
    return !work.failed;
}

uint64_t fa_team_cpu(const fa_team *team)
{
    return team->cpu;
}

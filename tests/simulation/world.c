#include "world.h"

#include <inttypes.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/pager.h"
#include "machine.h"
#include "push.h"
#include "server/daemon/config/config.h"
#include "server/daemon/verify.h"
#include "server/run/internal.h"
#include "server/run/slot.h"
#include "story.h"

enum {
    PUSHES = 6, /* in flight at once */
    STORMY_STEPS = 500,
    CALM_STEPS = 20000, /* in which a round must close, once nothing fails any more */
};

typedef struct {
    machine *machine;
    chance *dice;
    world_totals *totals;
    fa_run_options config;
    fa_model *model;
    bool mixes_durability, calm;

    fa_host host;
    fa_run_slot slot;
    push_target target; /* its run is NULL while the daemon is down */
    referee referee;
    push pushes[PUSHES];
} world;

/* ---- Settings */

static uint64_t pick(chance *dice, const uint64_t choices[4])
{
    return choices[chance_between(dice, 0, 3)];
}

/* Small models go into the journal, or into files when memory is short. The rare large one always has files.
 */
static void choose_run(world *self, const char *folder)
{
    chance *dice = self->dice;
    referee *rules = &self->referee;
    rules->elements =
        chance_one_in(dice, 40) ? FA_INLINE_PAYLOAD / sizeof(float) + 9 : chance_between(dice, 1, 1500);
    rules->clients_per_round = chance_between(dice, 1, CLIENTS);
    rules->min_clients = chance_between(dice, 1, rules->clients_per_round);
    rules->max_staleness = chance_one_in(dice, 3) ? chance_between(dice, 1, 3) : 0;
    self->mixes_durability = chance_one_in(dice, 4);
    self->config = (fa_run_options){.state_dir = folder,
                                    .aggregate.aggregator = "fedavg",
                                    .aggregate.optimizer.name = "none",
                                    .aggregate.accumulate = FA_F64,
                                    .rounds = ROUNDS,
                                    .aggregate.mode = rules->max_staleness > 0 ? FA_MODE_ASYNC : FA_MODE_SYNC,
                                    .aggregate.max_staleness = rules->max_staleness,
                                    .aggregate.staleness_exponent = 1,
                                    .aggregate.clients_per_round = rules->clients_per_round,
                                    .aggregate.min_clients = rules->min_clients,
                                    .round_timeout = chance_between(dice, 1, 20) * FA_SECOND,
                                    .evaluate_every = 1,
                                    .aggregate.threads = 1,
                                    .daemon.syntax = &fa_serve_syntax};
    fa_pager_configure(&(fa_pager_options){0});
    fa_error err;
    uint64_t shapes[TENSORS] = {rules->elements, BIAS_ELEMENTS};
    self->model = fa_model_create(&err);
    EXPECT(self->model &&
               fa_model_add(self->model, &(fa_tensor){"weight", FA_F32, FA_DENSE, 1, shapes}, &err) &&
               fa_model_add(self->model, &(fa_tensor){"bias", FA_F32, FA_DENSE, 1, shapes + 1}, &err) &&
               fa_model_allocate(self->model, &err),
           "%s", err.message);
}

static void choose_start(world *self)
{
    chance *dice = self->dice;
    uint64_t update = fa_model_bytes(self->model);
    bool only_rounds = self->mixes_durability && chance_one_in(dice, 2);
    self->config.durability = only_rounds ? FA_DURABLE_ROUND : FA_DURABLE_UPDATE;
    self->config.memory_budget =
        pick(dice, (uint64_t[]){FA_KIB, 3 * update + 8 * FA_KIB, 8 * FA_MIB, 8 * FA_MIB});
    self->config.disk_budget = pick(dice, (uint64_t[]){2, 4, 8, 100}) * update;
    /* Everything fits, or only the model does, or nothing. */
    uint64_t allowance = pick(dice, (uint64_t[]){UINT64_MAX, UINT64_MAX, 2 * update, 0});
    fa_pager_configure(&(fa_pager_options){self->config.state_dir, allowance, .window = 1});
    self->machine->disk_odds = self->calm ? 0 : pick(dice, (uint64_t[]){0, 0, 200, 30});
    self->machine->sync_odds = self->calm ? 0 : pick(dice, (uint64_t[]){0, 0, 20, 6});
    self->machine->memory_odds = self->calm ? 0 : pick(dice, (uint64_t[]){0, 0, 0, 100});
    self->machine->fuse =
        self->calm ? 0 : chance_between(dice, 1, pick(dice, (uint64_t[]){40, 150, 150, 600}));
    self->machine->full = self->machine->full && !self->calm && chance_one_in(dice, 2);
    self->machine->dead = false;
    story_tell("start, with durability of %s", only_rounds ? "rounds" : "updates");
}

/* ---- The daemon's threads */

static void commit(world *self)
{
    uint64_t faults = self->machine->faults;
    self->totals->commits += self->target.run->commit_worker.submitted.length > 0;
    fa_commit_worker_step(self->target.run);
    bool in_doubt = self->machine->dead || self->machine->faults > faults + 1;
    for (uint64_t position = 0; position <= 2 * CLIENTS; position++) {
        for (push *each = self->pushes; each < self->pushes + PUSHES; each++) {
            if (each->step == COMMITTING && each->upload.update->position == position) {
                push_settle(each, &self->target, in_doubt);
            }
        }
    }
}

static bool fold(world *self)
{
    fa_run *run = self->target.run;
    fa_mark before = run->checkpointed;
    bool was_due = fa_fold_worker_step(run);
    if (run->checkpointed.position != before.position || run->checkpointed.round != before.round) {
        story_tell("checkpoint at update %" PRIu64, run->checkpointed.position);
        self->totals->checkpoints++;
    }
    if (!self->machine->dead && fa_run_summarize(run).version > self->referee.newest) {
        self->machine->watching = false;
        referee_check_published(&self->referee, run, &self->slot.state);
        self->machine->watching = true;
        uint64_t keep = fa_max(2, self->referee.newest + 1 - fa_round_oldest_base(&run->round));
        fa_version_prune(&self->slot.state, &(fa_retention){.newest = self->referee.newest, .keep = keep});
    }
    return was_due;
}

/* ---- Its life */

static void verify(const world *self)
{
    fa_findings found;
    fa_error err;
    EXPECT(!self->referee.versions[0] || fa_verify(self->config.state_dir, &found, &err), "verify: %s",
           err.message);
}

/* A dead process goes the same way, to free its memory. */
static void stop(world *self)
{
    fa_run *run = self->target.run;
    if (run) {
        for (size_t i = 0; i < PUSHES; i++) {
            push_drop(&self->pushes[i]);
        }
        commit(self);
        run->fold_worker.worker.stopping = true;
        while (fold(self)) {
        }
        fa_run_free(run);
        event_free(self->target.settled);
        self->target.run = NULL;
    }
    fa_slot_clear(&self->slot);
    self->slot = (fa_run_slot){0};
    fa_host_close(&self->host);
    self->machine->watching = false;
    self->totals->kills += self->machine->dead;
    if (chance_one_in(self->dice, 2)) {
        story_tell("the power goes");
        platter_cut_power(self->machine->disk);
        self->totals->power_cuts++;
    }
    if (chance_one_in(self->dice, 4)) {
        verify(self);
    }
}

static fa_run *open_run(world *self, fa_error *err)
{
    bool begun;
    fa_run *run = fa_host_open(&self->host, &self->config, &(fa_meter_options){0}, true, err) &&
                          fa_slot_init(&self->slot, &self->host, err) &&
                          fa_run_prepare(&self->slot, self->model, &begun, err)
                      ? fa_run_load(&self->slot, err)
                      : NULL;
    if (run && (!fa_run_resume(run, err) || self->machine->dead)) {
        fa_run_free(run);
        return NULL;
    }
    return run;
}

static void start(world *self)
{
    choose_start(self);
    self->totals->starts++;
    self->machine->watching = true;
    uint64_t faults = self->machine->faults;
    fa_error err = {0};
    fa_run *run = open_run(self, &err);
    if (!run) {
        story_tell("it does not start: %s", err.message);
        EXPECT(self->machine->dead || (self->machine->faults > faults && err.code != FA_CORRUPT),
               "it does not start: %s", err.message);
        stop(self);
        return;
    }
    self->target = (push_target){run, &self->referee, event_new(self->host.loop, -1, 0, NULL, NULL)};
    self->machine->watching = false;
    referee_check_start(&self->referee, run, &self->slot.state);
    self->machine->watching = true;
}

/* ---- What happens next */

/* Mostly for the open round; but clients also repeat themselves, change their minds, and are late or early.
 */
static update_id choose_update(world *self)
{
    chance *dice = self->dice;
    uint64_t round = self->referee.newest + 1;
    round -= chance_between(dice, 0, fa_min(round - 1, self->referee.max_staleness));
    round = chance_one_in(dice, 6) ? chance_between(dice, 1, round + 1) : round;
    return (update_id){fa_min(round, ROUNDS), chance_between(dice, 0, CLIENTS - 1), chance_one_in(dice, 4)};
}

static void move_a_client(world *self)
{
    push *chosen = &self->pushes[chance_between(self->dice, 0, PUSHES - 1)];
    if (chosen->step == IDLE) {
        push_begin(chosen, &self->target, choose_update(self));
    } else if (chance_one_in(self->dice, 15)) {
        push_drop(chosen);
    } else {
        push_advance(chosen, &self->target);
    }
}

static void step(world *self)
{
    uint64_t roll = chance_between(self->dice, 0, 99);
    if (!self->target.run) {
        start(self);
    } else if (self->machine->dead || self->host.failed) {
        stop(self);
    } else if (roll < 62) {
        move_a_client(self);
    } else if (roll < 74) {
        commit(self);
    } else if (roll < 90) {
        fold(self);
    } else if (roll < 97) {
        self->machine->now += chance_between(self->dice, 0, 2 * FA_SECOND);
        self->machine->full = self->machine->full && chance_one_in(self->dice, 2);
        fa_coordinator_send(self->target.run, FA_EVENT_TICK);
    } else if (roll < 98) {
        self->machine->full = !self->calm;
    } else if (roll < 99) {
        fa_run_want_room(self->target.run);
    } else if (!self->calm) {
        self->machine->dead = chance_one_in(self->dice, 2);
        story_tell(self->machine->dead ? "the process dies" : "the daemon is asked to stop");
        stop(self);
    }
}

/* Whatever has happened, the run can go on, and leaves nothing charged to its budget. */
static void recover(world *self)
{
    if (self->target.run) {
        stop(self);
    }
    self->calm = true;
    start(self);
    uint64_t goal = fa_min(self->referee.newest + 1, ROUNDS);
    for (size_t steps = 0; self->referee.newest < goal; steps++) {
        EXPECT(steps < CALM_STEPS, "round %" PRIu64 " never closes", goal);
        step(self);
    }
    for (size_t i = 0; i < PUSHES; i++) {
        push_drop(&self->pushes[i]);
    }
    fa_usage left = fa_budget_usage(self->slot.budget);
    EXPECT(left.memory == 0 && left.disk == 0,
           "%" PRIu64 " bytes of memory and %" PRIu64 " of disk are still charged", left.memory, left.disk);
    stop(self);
    verify(self);
}

void world_run(uint64_t seed, const char *folder, world_totals *totals)
{
    machine *system = the_machine();
    *system = (machine){.dice = {seed}, .now = 1000 * FA_SECOND};
    system->disk = platter_create(folder, &system->dice);
    world self = {.machine = system, .dice = &system->dice, .totals = totals};
    choose_run(&self, folder);
    for (size_t steps = 0; steps < STORMY_STEPS && self.referee.newest < ROUNDS; steps++) {
        step(&self);
    }
    recover(&self);

    totals->faults += system->faults;
    totals->versions += self.referee.newest;
    totals->last_roll = chance_next(self.dice);
    referee_clear(&self.referee);
    fa_model_free(self.model);
    platter_free(system->disk);
}

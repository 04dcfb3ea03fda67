/* End-to-end throughput: whole rounds through the real daemon, each followed by the same bytes through bare
 * TCP, so that both meet the machine in the same state. */
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "bare.h"
#include "child.h"
#include "core/checked.h"
#include "core/clock.h"
#include "core/pages.h"
#include "crowd.h"
#include "daemon.h"
#include "report.h"

enum {
    EXIT_USAGE = 2,
    PAGE = 4096,
};

typedef struct {
    settings wanted;
    fa_path scratch;
    workload work;
    daemon_process daemon;
    bare_tls tls;
    bare_peer sink, tls_sink, batching_sink, source;
    const bare_peer *target; /* the sink that is being measured */
    uint8_t *shelves;        /* where the threads keep their downloads; NULL with --fresh-memory */
    uint64_t round;
    results measured;
} bench;

static uint64_t shelf_offset(const bench *self, uint64_t thread)
{
    return thread * fa_round_up(self->work.bytes, PAGE);
}

static void *shelf_of(const bench *self, uint64_t thread)
{
    return self->shelves ? self->shelves + shelf_offset(self, thread) : NULL;
}

static bool make_shelves(bench *self, fa_error *err)
{
    if (self->wanted.fresh_memory) {
        return true;
    }
    self->shelves = fa_pages_map(shelf_offset(self, self->wanted.concurrency), err);
    return self->shelves != NULL;
}

static bool push_one(void *context, uint64_t client, uint64_t thread, fa_error *err)
{
    (void)thread;
    const bench *self = context;
    return daemon_push(&self->daemon, &self->work, self->round, client, err);
}

static bool pull_one(void *context, uint64_t client, uint64_t thread, fa_error *err)
{
    (void)client;
    const bench *self = context;
    fa_model *model = daemon_pull(&self->daemon, self->round, shelf_of(self, thread), self->work.bytes, err);
    bool pulled = model != NULL;
    fa_model_free(model);
    return pulled;
}

static bool send_one(void *context, uint64_t client, uint64_t thread, fa_error *err)
{
    (void)thread;
    const bench *self = context;
    return bare_send(self->target, workload_values(&self->work, self->round, client), self->work.bytes, err);
}

static bool receive_one(void *context, uint64_t client, uint64_t thread, fa_error *err)
{
    (void)client;
    const bench *self = context;
    return bare_receive(&self->source, shelf_of(self, thread), self->work.bytes, err);
}

static bool write_one(void *context, uint64_t client, uint64_t thread, fa_error *err)
{
    (void)thread;
    const bench *self = context;
    return bare_write(fa_path_of("%s/disk/%" PRIu64, self->scratch.text, client).text,
                      workload_values(&self->work, self->round, client), self->work.bytes, err);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static bool remove_tree(const char *path, fa_error *err)
{
    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 ||
           fa_fail_errno(err, "cannot remove %s", path);
}

static bool read_clocks(pid_t server, timing *now, fa_error *err)
{
    now->wall = fa_now();
    return child_cpu_time(server, &now->cpu, err);
}

static bool record(bench *self, stage which, pid_t server, timing start, fa_error *err)
{
    timing end;
    if (!read_clocks(server, &end, err)) {
        return false;
    }
    self->measured.rounds[self->round - 1][which] = (timing){end.wall - start.wall, end.cpu - start.cpu};
    return true;
}

static bool measure(bench *self, stage which, pid_t server, crowd_job job, fa_error *err)
{
    uint64_t threads = which == STAGE_DISK ? 1 : self->wanted.concurrency;
    timing start;
    return read_clocks(server, &start, err) && crowd_run(job, self, self->wanted.clients, threads, err) &&
           record(self, which, server, start, err);
}

static bool measure_round(bench *self, fa_error *err)
{
    pid_t server = self->daemon.pid;
    timing start;
    return read_clocks(server, &start, err) && measure(self, STAGE_PUSH, server, push_one, err) &&
           daemon_await_publication(&self->daemon, self->round, err) &&
           record(self, STAGE_ROUND, server, start, err);
}

/* A throttled sink takes seconds, and has nothing to warm up. */
static bool measure_sink_as(bench *self, stage which, const bare_peer *sink, fa_error *err)
{
    self->target = sink;
    return !stage_is_measured(&self->wanted, which) || (self->round == 1 && self->wanted.throttle > 0) ||
           measure(self, which, sink->pid, send_one, err);
}

static bool measure_sink(bench *self, fa_error *err)
{
    return measure_sink_as(self, STAGE_SINK, &self->sink, err);
}

static bool probed(bench *self, bool (*step)(bench *, fa_error *), latency *seen, fa_error *err)
{
    if (!self->wanted.probe) {
        return step(self, err);
    }
    probe *running = probe_start(&self->daemon, err);
    if (!running) {
        return false;
    }
    fa_error later;
    bool done = step(self, err);
    return probe_stop(running, seen, done ? err : &later) && done;
}

static bool measure_disk(bench *self, fa_error *err)
{
    fa_path folder = fa_path_of("%s/disk", self->scratch.text);
    return fa_fs_make_directory(folder.text, err) && measure(self, STAGE_DISK, getpid(), write_one, err) &&
           remove_tree(folder.text, err);
}

static bool measure_stages(bench *self, fa_error *err)
{
    results *measured = &self->measured;
    size_t at = self->round - 1;
    return probed(self, measure_round, &measured->loaded[at], err) &&
           measure_sink_as(self, STAGE_TLS_SINK, &self->tls_sink, err) &&
           measure_sink_as(self, STAGE_BATCHING_SINK, &self->batching_sink, err) &&
           measure(self, STAGE_PULL, self->daemon.pid, pull_one, err) &&
           probed(self, measure_sink, &measured->unloaded[at], err) &&
           bare_copy(self->work.pool, self->work.bytes, &measured->copy_time[at], err) &&
           measure(self, STAGE_SOURCE, self->source.pid, receive_one, err) &&
           (!settings_journalled(&self->wanted) || measure_disk(self, err));
}

static bool check_mean(bench *self, fa_error *err)
{
    fa_model *model = daemon_pull(&self->daemon, self->round, shelf_of(self, 0), self->work.bytes, err);
    bool right =
        model && workload_check(&self->work, self->round, model, &self->measured.mean_error_ulps, err);
    fa_model_free(model);
    return right;
}

static bool run_rounds(bench *self, fa_error *err)
{
    self->wanted.values = self->work.values;
    self->wanted.tensors = fa_model_count(self->work.model);
    self->measured.update_bytes = self->work.bytes;
    while (self->round < 1 + self->wanted.rounds) {
        self->round++;
        if (!measure_stages(self, err)) {
            return fa_fail_within(err, "round %" PRIu64, self->round);
        }
    }
    return check_mean(self, err) && child_peak_memory(self->daemon.pid, &self->measured.peak_memory, err);
}

/* Every client takes a few descriptors. If the limit stays low, a connection will say so. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static bool prepare_tls(bench *self, fa_error *err)
{
    return daemon_enroll(&self->daemon, &self->wanted, self->scratch.text, err) &&
           bare_tls_init(&self->tls, self->daemon.keys.text, err);
}

static bool start_sinks(bench *self, fa_error *err)
{
    const settings *wanted = &self->wanted;
    self->sink = (bare_peer){NULL, wanted->throttle};
    self->tls_sink = (bare_peer){&self->tls, wanted->throttle};
    self->batching_sink =
        (bare_peer){wanted->tls ? &self->tls : NULL, wanted->throttle, .batches_reads = true};
    return bare_start_sink(&self->sink, err) &&
           (!stage_is_measured(wanted, STAGE_TLS_SINK) || bare_start_sink(&self->tls_sink, err)) &&
           (!stage_is_measured(wanted, STAGE_BATCHING_SINK) || bare_start_sink(&self->batching_sink, err));
}

static bool run(bench *self, fa_error *err)
{
    raise_descriptor_limit();
    self->scratch = fa_path_of("%s/ingest-XXXXXX", self->wanted.folder.text);
    if (!mkdtemp(self->scratch.text)) {
        return fa_fail_errno(err, "cannot make a folder in %s", self->wanted.folder.text);
    }
    bool done = workload_init(&self->work, &self->wanted, err) &&
                (!self->wanted.tls || prepare_tls(self, err)) && start_sinks(self, err) &&
                bare_start_source(&self->source, self->work.pool, self->work.bytes, err) &&
                daemon_start(&self->daemon, &self->wanted, &self->work, self->scratch.text, err) &&
                make_shelves(self, err) && run_rounds(self, err);

    fa_error later;
    done &= daemon_stop(&self->daemon, done ? err : &later);
    bare_stop(&self->source);
    bare_stop(&self->sink);
    bare_stop(&self->tls_sink);
    bare_stop(&self->batching_sink);
    bare_tls_clear(&self->tls);
    fa_pages_unmap(self->shelves, shelf_offset(self, self->wanted.concurrency));
    workload_clear(&self->work);
    return remove_tree(self->scratch.text, done ? err : &later) && done;
}

static bool report(const bench *self, fa_error *err)
{
    if (self->wanted.json) {
        return report_json(&self->wanted, &self->measured, err);
    }
    report_table(&self->wanted, &self->measured);
    return true;
}

int main(int argc, char **argv)
{
    bench self = {0};
    fa_error err;
    if (!settings_parse(&self.wanted, argc, argv, &err)) {
        fprintf(stderr, "fedagg-bench-ingest: %s\nTry --help.\n", err.message);
        return EXIT_USAGE;
    }
    if (self.wanted.help) {
        fputs(settings_usage, stdout);
    } else if (!run(&self, &err) || !report(&self, &err)) {
        fprintf(stderr, "fedagg-bench-ingest: %s\n", err.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

#include "server/daemon/daemon.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/files/hf/files.h"
#include "core/pager.h"
#include "rpc/event.h"
#include "server/aggregate/privacy/options.h"
#include "server/api/access/certificates.h"
#include "server/api/grpc/first_model.h"
#include "server/api/grpc/routes.h"
#include "server/api/http/http.h"
#include "server/base/output.h"
#include "server/cluster/cluster.h"
#include "server/daemon/config/recall.h"
#include "server/daemon/resources.h"
#include "server/relay/relay.h"
#include "server/run/table/table.h"

#define DRAIN_GRACE (2 * FA_SECOND)
#define CREDENTIALS_INTERVAL FA_SECOND
#define DONE_CHECK_INTERVAL (100 * FA_MILLISECOND)
/* Under --exit-when-done, clients get this long after the last call to come for the final model. */
#define DONE_QUIET (3 * FA_SECOND)

typedef struct {
    const fa_config *config;
    fa_service service;
    fa_host host;
    fa_route *routes;
    fa_certificates certificates;
    fa_rpc_server *rpc;
    fa_http *http;
    struct event *events[4];
    size_t event_count;
    uint64_t finished_at; /* when the run was first seen to have finished, or 0 */
} daemon_state;

static fa_run_slot *acquire_briefly(const daemon_state *self)
{
    return fa_run_table_acquire(self->service.run_table, (fa_run_query){.is_brief = true}, &(fa_error){0});
}

/* ---- The main loop's events */

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    fa_log(FA_LOG_INFO, "stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    event_base_loopbreak(((daemon_state *)context)->host.loop);
}

static void on_done_check(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    daemon_state *self = context;
    fa_run_slot *slot = acquire_briefly(self);
    fa_run_summary progress = slot ? fa_slot_summarize(slot) : (fa_run_summary){0};
    fa_slot_release(slot);
    if (!progress.finished || progress.evaluating) {
        self->finished_at = 0;
        return;
    }
    self->finished_at = self->finished_at > 0 ? self->finished_at : fa_now();
    uint64_t quiet_since =
        fa_max(self->finished_at, fa_max(self->service.last_active, self->service.all_back_at));
    const fa_service_topology *topology = self->service.topology;
    if (self->service.exchanges == self->service.awaiting_next_run && fa_now() >= quiet_since + DONE_QUIET &&
        !(topology->is_needed &&
          topology->is_needed(self->service.topology_context, fa_now() - self->finished_at))) {
        fa_log(FA_LOG_INFO, "stopping, since the run has finished");
        event_base_loopbreak(self->host.loop);
    }
}

static void on_credentials_check(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    daemon_state *self = context;
    fa_certificates_refresh(&self->certificates);
    if (fa_access_refresh(&self->service.access)) {
        fa_rpc_server_review(self->rpc);
    }
}

/* Calls `callback` on each signal of that number, or at each interval if the number is -1. */
static bool watch(daemon_state *self, int signal_number, uint64_t interval, event_callback_fn callback,
                  fa_error *err)
{
    bool is_timer = signal_number < 0;
    struct event *event = event_new(self->host.loop, signal_number,
                                    is_timer ? EV_PERSIST : EV_PERSIST | EV_SIGNAL, callback, self);
    self->events[self->event_count++] = event;
    return (event && (is_timer ? fa_event_add_after(event, interval) : event_add(event, NULL) == 0)) ||
           fa_fail_memory(err);
}

/* ---- Start and stop */

static bool listen_on_ports(daemon_state *self, fa_error *err)
{
    const fa_config *config = self->config;
    size_t route_count;
    self->routes = fa_service_routes(&self->service, &route_count, err);
    if (!self->routes) {
        return false;
    }
    self->rpc = fa_rpc_server_create(
        &(fa_rpc_server_options){.listen = config->listen,
                                 .loops = config->run.aggregate.threads,
                                 .max_connections = config->max_connections,
                                 .message_quota = config->shares.message_quota,
                                 .held_quota = config->shares.held_quota,
                                 .most_unpacked = config->shares.most_unpacked,
                                 .held_descriptors = fa_staleness_limit(&config->run.aggregate),
                                 .idle_timeout = config->idle_timeout,
                                 .routes = self->routes,
                                 .route_count = route_count,
                                 .admit = fa_service_admit,
                                 .service = &self->service,
                                 .tls = self->certificates.tls},
        err);
    if (!self->rpc) {
        return fa_fail_within(err, "--listen");
    }
    fa_http_options http = {config->http, self->certificates.tls, &self->service, self->rpc,
                            .local_only = !config->insecure && !self->certificates.tls &&
                                          !fa_access_is_guarded(&config->access)};
    self->http = config->http ? fa_http_create(self->host.loop, &http, err) : NULL;
    return self->http || !config->http || fa_fail_within(err, "--http");
}

/* These writes come last, so that a refused start changes nothing. A restart on a full disk may bring new
 * options, such as a lower --keep-versions, so those are stored with the reserve's space. */
static bool record_start(const fa_config *config, fa_host *host, fa_error *err)
{
    fa_lock_keep_file(host->home.lock);
    fa_reserve_borrow(&host->reserve);
    bool ok = fa_recall_store(config, err);
    fa_reserve_return(&host->reserve);
    return ok;
}

static bool choose_topology(fa_service *service, const fa_config *config, fa_error *err)
{
    service->topology = &fa_standalone_service;
    if (config->cluster.endpoints) {
        return fa_cluster_create(service, &config->cluster, err);
    }
    return !fa_has_parent(&config->upstream) ||
           fa_relay_create(service, &config->upstream, config->insecure, err);
}

static bool open_topology(daemon_state *self, const fa_config *config, fa_error *err)
{
    void *context = self->service.topology_context;
    return fa_cluster_check(&config->cluster, config->run.state_dir, err) &&
           fa_relay_check_directory(&self->host.home, &config->upstream, err) &&
           (!context || self->service.topology->open(context, fa_rpc_server_address(self->rpc),
                                                     self->certificates.tls, err));
}

/* A run that an admin started may be private although the daemon's own options are not. */
static bool serves_private_run(const daemon_state *self)
{
    fa_run_slot *slot = acquire_briefly(self);
    bool is_private = slot && fa_is_private(&slot->config->aggregate.privacy);
    fa_slot_release(slot);
    return is_private;
}

/* What is most likely to be wrong is tried first, before the state directory gets a run. */
static bool prepare(daemon_state *self, const fa_config *config, fa_error *err)
{
    bool wants_model =
        config->run.model && !fa_catalog_exists(config->run.state_dir); /* it is the first run's */
    fa_model *model = wants_model ? fa_model_load_with_files(config->run.model, err) : NULL;
    if ((wants_model && !model) || !fa_slot_check_roster(&config->run, err)) {
        fa_model_free(model);
        return false;
    }
    fa_host *host = self->service.host = &self->host;
    bool ok = fa_host_open(host, &config->run, &config->meter, true, err);
    fa_reserve_open(&host->reserve, config->run.state_dir);
    self->service.run_table = ok ? fa_run_table_create(host, err) : NULL;
    ok = self->service.run_table && watch(self, SIGTERM, 0, on_signal, err) &&
         watch(self, SIGINT, 0, on_signal, err) &&
         (!config->run.exit_when_done || watch(self, -1, DONE_CHECK_INTERVAL, on_done_check, err)) &&
         fa_certificates_open(&self->certificates, &config->access, err) &&
         choose_topology(&self->service, config, err) && listen_on_ports(self, err) &&
         open_topology(self, config, err) && fa_run_table_open(self->service.run_table, model, err) &&
         (config->run.memory_limit == 0 || fa_resources_check_idle(config, err));
    fa_model_free(model);
    host->is_reset_done = true;
    bool is_private = fa_is_private(&config->run.aggregate.privacy) || (ok && serves_private_run(self));
    return ok &&
           fa_access_open(&self->service.access, &config->access, config->listen, is_private, &host->home,
                          err) &&
           watch(self, -1, CREDENTIALS_INTERVAL, on_credentials_check, err) &&
           record_start(config, host, err);
}

static bool serve(daemon_state *self, fa_error *err)
{
    void *context = self->service.topology_context;
    if (!fa_run_table_start(self->service.run_table, err) || !fa_rpc_server_start(self->rpc, err) ||
        (context && !self->service.topology->start(context, err))) {
        return false;
    }
    char line[1024];
    snprintf(line, sizeof line, "fedagg: serving gRPC on %s%s%s", fa_rpc_server_address(self->rpc),
             self->http ? " and HTTP on " : "", self->http ? fa_http_address(self->http) : "");
    fa_output_print(STDOUT_FILENO, line);
    event_base_dispatch(self->host.loop);
    return true;
}

static void stop_serving(daemon_state *self)
{
    void *context = self->service.topology_context;
    self->host.stopping = true;
    fa_signal_raise(&self->host.interrupted);
    fa_http_free(self->http);
    if (context) {
        self->service.topology->stop(context);
    }
    if (self->rpc) {
        fa_rpc_server_drain(self->rpc, DRAIN_GRACE);
    }
    /* Some exchanges outlive their calls, until another thread has finished with them. A change of run is one
     * of those. */
    while (self->service.exchanges > 0) {
        nanosleep(&(struct timespec){.tv_nsec = FA_MILLISECOND}, NULL);
    }
    fa_run_table_stop(self->service.run_table);
    fa_disk_workers_free(self->host.workers); /* before the loops that they wake */
    self->host.workers = NULL;
    fa_rpc_server_free(self->rpc);
    free(self->routes);
    if (context) {
        self->service.topology->free(context);
    }
    fa_run_table_free(self->service.run_table);
    fa_access_close(&self->service.access);
    fa_certificates_close(&self->certificates);
    for (size_t i = 0; i < self->event_count; i++) {
        fa_event_free(self->events[i]);
    }
}

bool fa_daemon_run(const fa_config *config, fa_error *err)
{
    fa_log_set_level(config->log_level);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    fa_pager_exit_on_io_error(EXIT_FAILURE);
    daemon_state self = {.config = config,
                         .service.max_calls = config->shares.max_calls,
                         .service.idle_timeout = config->idle_timeout};
    bool ok = fa_resources_prepare(config, err) && prepare(&self, config, err) && serve(&self, err);
    if (!self.service.host) {
        return false;
    }
    stop_serving(&self);
    if (ok && self.host.failed) {
        *err = self.host.failure;
        ok = false;
    }
    fa_host_close(&self.host);
    return ok;
}

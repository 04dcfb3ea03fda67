/* Creates, starts and stops a replica. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/clock.h"
#include "server/cluster/internal.h"

#define LEAVING_GRACE (2 * FA_SECOND) /* to give up the lease */

static fa_etcd_options etcd_options(const fa_cluster_options *options, fa_name *prefix)
{
    snprintf(prefix->text, sizeof prefix->text, FA_KEY_ROOT "%s/", options->name);
    return (fa_etcd_options){
        options->endpoints, prefix->text,   options->etcd_ca,   options->etcd_cert,
        options->etcd_key,  options->lease, options->etcd_user, options->etcd_password_file};
}

bool fa_cluster_check(const fa_cluster_options *options, const char *state_dir, fa_error *err)
{
    bool is_replica = options->endpoints != NULL;
    fa_name prefix;
    fa_etcd_options etcd = etcd_options(options, &prefix);
    return fa_replica_id_check(state_dir, is_replica, err) &&
           (!is_replica || fa_etcd_check(&etcd, err) || fa_fail_within(err, "--cluster"));
}

static bool choose_address(fa_cluster *self, const char *bound, fa_error *err)
{
    const char *port = strrchr(bound, ':');
    char host[HOST_NAME_MAX + 1] = "";
    if (self->options->advertise || (strncmp(bound, "0.0.0.0:", 8) != 0 && strncmp(bound, "[::]:", 5) != 0)) {
        snprintf(self->address, sizeof self->address, "%s",
                 self->options->advertise ? self->options->advertise : bound);
    } else if (gethostname(host, sizeof host - 1) == 0) {
        snprintf(self->address, sizeof self->address, "%s%s", host, port);
    } else {
        return fa_fail_errno(err, "give --advertise, since this machine's name cannot be found");
    }
    return true;
}

static void wake(void *worker)
{
    fa_worker_wake(worker);
}

static bool open_cluster(void *context, const char *bound_address, fa_tls *tls, fa_error *err)
{
    fa_cluster *self = context;
    self->tls = tls;
    fa_run_slot *slot = self->slot;
    fa_path offer = fa_offer_state(&slot->state).models;
    if (!choose_address(self, bound_address, err) ||
        !fa_replica_id_open(&self->replica_id, &slot->state, err) || !fa_fs_make_directory(offer.text, err)) {
        return false;
    }
    fa_sweep(&offer, fa_is_temp_file, NULL);
    self->member_key = fa_key_in(FA_KEY_MEMBERS, self->replica_id.id.text);
    self->staged_key = fa_key_in(FA_KEY_HOLDS, self->replica_id.id.text);
    self->given_key = fa_key_in(FA_KEY_GIVEN, self->replica_id.id.text);
    fa_etcd_options options = etcd_options(self->options, &self->prefix);
    self->etcd = fa_etcd_open(&options, err);
    self->mirror = self->etcd ? fa_mirror_open(self->etcd, FA_KEY_LIVE, wake, &self->worker, err) : NULL;
    return self->mirror != NULL;
}

static bool start(void *context, fa_error *err)
{
    fa_cluster *cluster = context;
    return fa_thread_start(&cluster->worker.thread, "fedagg-cluster", fa_cluster_worker_main, cluster, err);
}

static void stop(void *context)
{
    fa_cluster *cluster = context;
    if (!cluster->worker.thread.started) {
        return;
    }
    uint64_t deadline = fa_now() + LEAVING_GRACE;
    cluster->stopping = true;
    fa_worker_wake(&cluster->worker);
    fa_monitor_enter(&cluster->worker.monitor);
    while (!cluster->has_stopped && fa_now() < deadline) {
        fa_monitor_wait_until(&cluster->worker.monitor, deadline);
    }
    fa_monitor_leave(&cluster->worker.monitor);
    fa_etcd_interrupt(cluster->etcd);
    fa_thread_join(&cluster->worker.thread);
    fa_queue_set_closed(&cluster->first_models, true);
    fa_model_requests_refuse(&cluster->first_models, &cluster->trouble);
}

static void free_cluster(void *context)
{
    fa_cluster *cluster = context;
    fa_mirror_close(cluster->mirror);
    fa_etcd_close(cluster->etcd);
    fa_view_clear(&cluster->view);
    fa_shared_clear(&cluster->shared);
    fedagg__v1__cluster__free_unpacked(cluster->status, NULL);
    fa_place_requests_clear(&cluster->requests);
    free(cluster->shares);
    free(cluster);
}

static bool submit_model(fa_run_slot *slot, const fa_model *model, fa_error *err)
{
    fa_cluster *cluster = slot->host->topology_context;
    fa_model_request request = {model};
    fa_model_request_submit(&cluster->first_models, &request);
    return fa_model_request_await(&cluster->first_models, &request, err);
}

static bool take_first_model(fa_run_slot *slot, fa_model_upload *upload, const char *client, fa_error *err)
{
    return fa_first_model_accept(slot, upload, client, submit_model, err);
}

static const fa_service_topology topology = {
    .open = open_cluster,
    .start = start,
    .stop = stop,
    .free = free_cluster,
    .is_needed = fa_cluster_is_needed,

    .retires_connections = true,
    .is_ready = fa_cluster_is_ready,
    .is_available = fa_cluster_is_untroubled,
    .extend_status = fa_cluster_extend_status,
    .take_first_model = take_first_model,
    .routes = fa_peer_routes,
    .admit = fa_peer_admit,
};

bool fa_cluster_create(fa_service *service, const fa_cluster_options *options, fa_error *err)
{
    fa_host *host = service->host;
    fa_cluster *self = service->topology_context = calloc(1, sizeof *self);
    if (!self) {
        return fa_fail_memory(err);
    }
    service->topology = &topology;
    self->slot = fa_run_table_cede(
        service->run_table,
        "a cluster serves one run; for another, start replicas with a new --cluster-name and --state-dir");
    self->slot->not_loaded = "this replica does not have the cluster's run yet";
    self->host = host;
    self->options = options;
    self->compactor = (fa_compactor){self->options->compaction.growth, FA_KEY_ROOT};
    self->trouble = (fa_error){FA_UNAVAILABLE, "this replica has not joined its cluster yet"};
    self->is_troubled = true;
    fa_worker_init(&self->worker);
    self->submitted = FA_QUEUE_OF(fa_staged_update, &self->worker);
    self->commands = FA_QUEUE_OF(fa_admin_command, &self->worker);
    self->first_models = FA_QUEUE_OF(fa_model_request, &self->worker);
    self->reports = FA_QUEUE_OF(fa_report, &self->worker);
    self->releases = FA_QUEUE_OF(fa_release_command, &self->worker);
    STAILQ_INIT(&self->waiting_reports);
    fa_place_requests_init(&self->requests);
    fa_shared_roster_init(self);
    host->topology = &fa_cluster_topology;
    host->topology_context = self;
    fa_peer_export_init(service->route_context = &self->export);
    fa_slot_unload(self->slot);
    return true;
}

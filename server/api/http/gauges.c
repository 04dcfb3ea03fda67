#include "server/api/http/gauges.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "server/round/secure/group.h"

typedef struct {
    const char *name, *help;
    double value;
} gauge;

static void write_all(const gauge *gauges, size_t count, FILE *out)
{
    for (const gauge *at = gauges; at < gauges + count; at++) {
        fprintf(out, "# HELP fedagg_%s %s\n# TYPE fedagg_%s gauge\nfedagg_%s %.17g\n", at->name, at->help,
                at->name, at->name, at->value);
    }
}

static void write_privacy(const Fedagg__V1__Privacy *privacy, FILE *out)
{
    const gauge gauges[] = {
        {"privacy_epsilon", "The privacy budget spent.", privacy->epsilon},
        {"privacy_epsilon_limit", "The privacy budget.", privacy->budget},
        {"privacy_rounds_left", "Rounds that the rest of the budget covers.", (double)privacy->rounds_left},
    };
    write_all(gauges, FA_COUNT(gauges), out);
}

static void write_cluster(const Fedagg__V1__Cluster *cluster, FILE *out)
{
    size_t away = 0;
    bool leads = false;
    for (size_t i = 0; i < cluster->n_replicas; i++) {
        away += cluster->replicas[i]->away != 0;
        leads |= cluster->replicas[i]->leader && cluster->replicas[i]->answering;
    }
    const gauge gauges[] = {
        {"cluster_members", "Replicas that hold a lease.", (double)(cluster->n_replicas - away)},
        {"cluster_away", "Replicas that are away with some of the round's updates.", (double)away},
        {"cluster_leader", "1 if this replica is the leader.", leads},
        {"cluster_trouble", "1 if this replica takes no updates, or finds that the round cannot close.",
         *cluster->trouble != '\0'},
    };
    write_all(gauges, FA_COUNT(gauges), out);
}

static bool is_active(const char *state)
{
    return strcmp(state, "open") == 0 || strcmp(state, "publishing") == 0 ||
           strcmp(state, "awaiting_admin") == 0;
}

static void write_status(void *out, const Fedagg__V1__Status *status)
{
    const gauge gauges[] = {
        {"model_version", "The newest published version.", (double)status->version},
        {"open_round", "The round that an update sent now would go to, or 0.", (double)status->open_round},
        {"last_round", "The round after which the run ends, or 0.", (double)status->rounds},
        {"run_active", "1 unless the run is finished, paused, held or without a model.",
         is_active(status->state)},
        {"round_updates", "Updates accepted in the round at hand.", (double)status->accepted},
        {"round_size", "Updates that close a round.", (double)status->clients_per_round},
        {"round_quorum", "Updates that close a round once its timeout has passed.",
         (double)status->min_clients},
        {"round_timeout_seconds", "How long a round waits after its first update.",
         status->round_timeout_seconds},
    };
    write_all(gauges, FA_COUNT(gauges), out);
    if (status->upstream) {
        write_all(&(gauge){"upstream_trouble_seconds",
                           "How long a relay has had trouble with its parent, or 0.",
                           status->upstream->trouble_seconds},
                  1, out);
    }
    if (status->cluster) {
        write_cluster(status->cluster, out);
    }
    if (status->privacy) {
        write_privacy(status->privacy, out);
    }
}

void fa_gauges_write_public(const fa_service *service, const fa_run_slot *slot, FILE *out)
{
    fputs("# HELP fedagg_build_info Always 1, with the daemon's version.\n# TYPE fedagg_build_info gauge\n"
          "fedagg_build_info{version=\"" FA_VERSION "\"} 1\n",
          out);
    if (slot) {
        fa_service_status(service, slot, write_status, out);
    }
}

typedef struct {
    uint64_t in_phase, dropouts;
} group_counts;

static group_counts count_groups(Fedagg__V1__GroupSummary *const *groups, size_t count, const char *phase)
{
    group_counts counts = {0};
    for (size_t i = 0; i < count; i++) {
        counts.in_phase += strcmp(groups[i]->phase, phase) == 0;
        counts.dropouts += groups[i]->dropouts;
    }
    return counts;
}

static void write_phases(const Fedagg__V1__SecureStatus *secure, FILE *out)
{
    fputs("# HELP fedagg_secure_groups The open round's groups in each phase.\n# TYPE fedagg_secure_groups "
          "gauge\n",
          out);
    for (fa_group_phase phase = 0; phase <= FA_GROUP_FAILED; phase++) {
        const char *name = fa_group_phase_name(phase);
        if (phase != FA_GROUP_SUMMING) { /* it has the name of the phase before */
            fprintf(out, "fedagg_secure_groups{phase=\"%s\"} %" PRIu64 "\n", name,
                    count_groups(secure->groups, secure->n_groups, name).in_phase);
        }
    }
}

static void write_groups(void *out, const Fedagg__V1__Status *status)
{
    const Fedagg__V1__SecureStatus *secure = status->secure;
    if (!secure) {
        return;
    }
    const char *failed = fa_group_phase_name(FA_GROUP_FAILED);
    const Fedagg__V1__RoundSummary *round =
        status->n_history > 0 ? status->history[status->n_history - 1] : NULL;
    group_counts last = round ? count_groups(round->groups, round->n_groups, failed) : (group_counts){0};
    const gauge gauges[] = {
        {"secure_ready_sites", "Sites that wait for a group.", (double)secure->ready},
        {"secure_dropouts", "Sites that have dropped out of the open round's groups.",
         (double)count_groups(secure->groups, secure->n_groups, failed).dropouts},
        {"secure_last_dropouts", "Sites that dropped out of the last round's groups.", (double)last.dropouts},
        {"secure_last_failed_groups", "Groups of the last round that gave no sum.", (double)last.in_phase},
    };
    write_all(gauges, FA_COUNT(gauges), out);
    write_phases(secure, out);
}

void fa_gauges_write_groups(const fa_service *service, const fa_run_slot *slot, FILE *out)
{
    if (slot) {
        fa_service_status(service, slot, write_groups, out);
    }
}

static void write_disk(const fa_host *host, FILE *out)
{
    fa_space disk;
    fa_error err;
    if (fa_fs_space(host->home.root.text, &disk, &err)) {
        const gauge gauges[] = {
            {"disk_free_bytes", "Free space where the state directory is.", (double)disk.free},
            {"disk_size_bytes", "The size of that file system.", (double)disk.size},
        };
        write_all(gauges, FA_COUNT(gauges), out);
    }
}

static void write_staging(fa_budget *budget, FILE *out)
{
    fa_usage usage = fa_budget_usage(budget);
    fa_usage limit = fa_budget_limit(budget);
    const gauge gauges[] = {
        {"staging_memory_bytes", "Memory that updates hold until they are folded.", (double)usage.memory},
        {"staging_memory_limit_bytes", "The memory budget.", (double)limit.memory},
        {"staging_disk_bytes", "Disk that updates' own files hold.", (double)usage.disk},
        {"staging_disk_limit_bytes", "The disk budget.", (double)limit.disk},
    };
    write_all(gauges, FA_COUNT(gauges), out);
}

void fa_gauges_write_load(const fa_host *host, const fa_run_slot *slot, size_t connections, FILE *out)
{
    write_all(&(gauge){"connections", "Open gRPC connections.", (double)connections}, 1, out);
    if (slot) {
        write_staging(slot->budget, out);
    }
    write_disk(host, out);
}

void fa_gauges_write_certificate(fa_tls *tls, FILE *out)
{
    fa_certificate own;
    if (tls && fa_tls_own_certificate(tls, &own)) {
        write_all(&(gauge){"certificate_expiry_timestamp_seconds", "When the server's certificate expires.",
                           (double)own.expires},
                  1, out);
    }
}

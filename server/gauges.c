#include "server/gauges.h"

#include "core/checked.h"
#include "server/privacy/options.h"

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

static void write_privacy(void *out, const Fedagg__V1__Status *status)
{
    const Fedagg__V1__Privacy *privacy = status->privacy;
    const gauge gauges[] = {
        {"privacy_epsilon", "The privacy budget spent.", privacy->epsilon},
        {"privacy_epsilon_limit", "The privacy budget.", privacy->budget},
        {"privacy_rounds_left", "Rounds that the rest of the budget covers.", (double)privacy->rounds_left},
    };
    write_all(gauges, FA_COUNT(gauges), out);
}

void fa_gauges_write_public(const fa_service *service, FILE *out)
{
    const fa_config *config = service->host->config;
    fa_progress progress = fa_service_progress(service);
    const gauge gauges[] = {
        {"model_version", "The newest published version.", (double)progress.version},
        {"open_round", "The round that an update sent now would go to, or 0.", (double)progress.open_round},
        {"round_updates", "Updates accepted in the round at hand.", (double)progress.accepted},
        {"round_size", "Updates that close a round.", (double)config->clients_per_round},
    };
    write_all(gauges, FA_COUNT(gauges), out);
    if (fa_is_private(config)) {
        fa_service_status(service, write_privacy, out);
    }
}

void fa_gauges_write_load(const fa_host *host, size_t connections, FILE *out)
{
    fa_usage usage = fa_budget_usage(host->budget);
    fa_usage limit = fa_budget_limit(host->budget);
    const gauge gauges[] = {
        {"connections", "Open gRPC connections.", (double)connections},
        {"staging_memory_bytes", "Memory that updates hold until they are folded.", (double)usage.memory},
        {"staging_memory_limit_bytes", "The memory budget.", (double)limit.memory},
        {"staging_disk_bytes", "Disk that updates' own files hold.", (double)usage.disk},
        {"staging_disk_limit_bytes", "The disk budget.", (double)limit.disk},
    };
    write_all(gauges, FA_COUNT(gauges), out);
}

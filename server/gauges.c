#include "server/gauges.h"

#include <inttypes.h>

#include "core/checked.h"

void fa_gauges_write(const fa_service *service, size_t connections, FILE *out)
{
    const fa_host *host = service->host;
    fa_progress progress = fa_service_progress(service);
    fa_usage usage = fa_budget_usage(host->budget);
    fa_usage limit = fa_budget_limit(host->budget);
    const struct {
        const char *name, *help;
        uint64_t value;
    } gauges[] = {
        {"model_version", "The newest published version.", progress.version},
        {"open_round", "The round that an update sent now would go to, or 0.", progress.open_round},
        {"round_updates", "Updates accepted in the round at hand.", progress.accepted},
        {"round_size", "Updates that close a round.", host->config->clients_per_round},
        {"connections", "Open gRPC connections.", connections},
        {"staging_memory_bytes", "Memory that updates hold until they are folded.", usage.memory},
        {"staging_memory_limit_bytes", "The memory budget.", limit.memory},
        {"staging_disk_bytes", "Disk that updates' own files hold.", usage.disk},
        {"staging_disk_limit_bytes", "The disk budget.", limit.disk},
    };
    for (size_t i = 0; i < FA_COUNT(gauges); i++) {
        const char *name = gauges[i].name;
        fprintf(out, "# HELP fedagg_%s %s\n# TYPE fedagg_%s gauge\nfedagg_%s %" PRIu64 "\n", name,
                gauges[i].help, name, name, gauges[i].value);
    }
}

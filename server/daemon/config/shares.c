/* A limit that was given must hold whatever peers do, so it also cuts down what they can fill. The default
 * limit leaves those quotas alone: a daemon in a small container must not turn away clients that it has the
 * memory for, only because others might misbehave. */
#include "server/daemon/config/shares.h"

#include "core/checked.h"
#include "rpc/bounds.h"
#include "server/base/machine.h"
#include "server/ingest/budget.h"
#include "server/round/round.h"

#define DEFAULT_MEMORY_BUDGET (512 * FA_MIB)
#define FULL_QUOTAS_FROM FA_GIB

enum {
    MOST_DEFAULT_THREADS = 8,
    LIMIT_A_THREAD = 128 << 20,
    DEFAULT_CONNECTIONS = 16384,
    LEAST_CONNECTIONS = 16,
    LEAST_SPARE_NAMES = 1024,
    LEAST_WINDOW = 8 << 20,
    MOST_WINDOW = 64 << 20, /* passes go from end to end, so more would save no reading */
    /* With these, a message of the largest size can still arrive, wait, and be unpacked. */
    LEAST_QUOTA = 2 << 20,
    LEAST_UNPACKED = 6 << 20,
};

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
    return fa_max(least, fa_min(value, most));
}

static uint64_t scale_quota(uint64_t full, uint64_t least, uint64_t limit)
{
    return fa_max(least, full * fa_min(limit, FULL_QUOTAS_FROM) / FULL_QUOTAS_FROM);
}

uint64_t fa_connection_bytes(const fa_config *config)
{
    return FA_CALL_BYTES + (config->access.tls_cert ? (uint64_t)FA_RPC_TLS_A_CONNECTION : 0);
}

static void fill_default(uint64_t *option, bool *is_default, uint64_t value)
{
    *is_default |= *option == 0;
    *option = *is_default ? value : *option;
}

void fa_shares_fill(fa_config *config)
{
    fa_run_options *run = &config->run;
    fa_shares *shares = &config->shares;
    fa_limits machine = fa_machine_limits();
    bool is_given = run->memory_limit > 0;
    shares->limit = is_given ? run->memory_limit : fa_usable_memory();
    /* In whole steps, so that a few bytes more of limit do not change the shares. */
    uint64_t limit = is_given ? run->memory_limit / FA_MIB * FA_MIB : UINT64_MAX;

    fill_default(&run->aggregate.threads, &shares->has_default_threads,
                 fa_min(machine.cpus, clamp(limit / LIMIT_A_THREAD, 2, MOST_DEFAULT_THREADS)));
    fill_default(&run->memory_budget, &shares->has_default_budget,
                 clamp(fa_min(limit / 8, machine.memory_bytes / 4), FA_LEAST_BUDGET, DEFAULT_MEMORY_BUDGET));
    uint64_t each = fa_connection_bytes(config) + (FA_CALLS_A_CONNECTION - 1) * (uint64_t)FA_CALL_BYTES;
    fill_default(&config->max_connections, &shares->has_default_connections,
                 clamp(limit / 16 / each, LEAST_CONNECTIONS, DEFAULT_CONNECTIONS));

    shares->max_calls =
        is_given ? FA_CALLS_A_CONNECTION * fa_max(config->max_connections, LEAST_CONNECTIONS) : 0;
    shares->window = clamp(shares->limit / FA_MIB * FA_MIB / 16, LEAST_WINDOW, MOST_WINDOW);
    shares->message_quota = scale_quota(FA_RPC_MESSAGE_QUOTA, LEAST_QUOTA, limit);
    shares->held_quota = scale_quota(FA_RPC_HELD_QUOTA, LEAST_QUOTA, limit);
    shares->most_unpacked = scale_quota(FA_RPC_MAX_UNPACKED, LEAST_UNPACKED, limit);
    run->header_overdraft = scale_quota(FA_HEADER_OVERDRAFT, LEAST_QUOTA, limit);
    run->spare_names = scale_quota(FA_SPARE_NAMES, LEAST_SPARE_NAMES, limit);
}

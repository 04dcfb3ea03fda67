#include "server/base/cost/request.h"

static void charge_request(fa_request *current, fa_bytes_kind kind, uint64_t bytes)
{
    current->record.bytes[kind] += bytes;
}

/* A record is reported when its request ends. These counters move during a long transfer. */
static void charge_process(fa_request *current, fa_bytes_kind kind, uint64_t bytes)
{
    fa_metrics_add_bytes(current->meter->metrics, kind, bytes);
}

static void charge_nothing(fa_request *current, fa_bytes_kind kind, uint64_t bytes)
{
    (void)current;
    (void)kind;
    (void)bytes;
}

const fa_accessor fa_accessors[FA_ACCESSORS] = {
    [FA_ACCESSOR_REQUEST] = {"request", charge_request},
    [FA_ACCESSOR_PROCESS] = {"process", charge_process},
    [FA_ACCESSOR_NONE] = {"none", charge_nothing},
};

const fa_registry fa_accessor_registry = FA_REGISTRY("cost accessor", fa_accessors);

const fa_accessor *fa_accessor_named(const char *name)
{
    return fa_registry_find(&fa_accessor_registry, name);
}

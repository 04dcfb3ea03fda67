/* A first model on its way in, as Initialize and StartRun take it: header, admission, chunks, digest. */
#pragma once

#include "rpc/aggregator.h"
#include "server/config/config.h"
#include "server/model/schema.h"

/* Zeroed, it is empty. */
typedef struct {
    fa_model *model;
    char *values; /* NULL until it has been admitted */
    uint64_t received;
    bool has_digest;
    fa_digest digest;
} fa_supply;

/* After the header's last message, it is admitted if a run of that configuration can take it. */
bool fa_supply_describe(fa_supply *supply, const Fedagg__V1__InitHeader *header, const fa_config *config,
                        fa_call *call, fa_error *err);
/* Any message but a header that is still expected. */
bool fa_supply_read_message(fa_supply *supply, const Fedagg__V1__InitRequest *request, fa_error *err);
bool fa_supply_read_bulk(fa_supply *supply, const uint8_t *data, size_t size, fa_error *err);
bool fa_supply_read_end(const fa_supply *supply, fa_error *err);

/* The checks that read the values, so not for an event loop. */
bool fa_supply_check(const fa_supply *supply, const fa_config *config, const fa_factory *factory,
                     fa_error *err);
void fa_supply_clear(fa_supply *supply);

/* The call's last message. */
void fa_supply_send_result(fa_call *call, const char *run_id, bool supplied);

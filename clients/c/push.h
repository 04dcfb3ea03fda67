/* The parts of a push that secure aggregation uses. They block the thread that is using the client. */
#pragma once

#include "clients/c/client.h"
#include "clients/c/payload.h"

/* Uploads an update exactly as it is described, to the run and the round that it names. `masked` and `source`
 * are optional. With a source, the tensors have no values, and come in the order of its bytes. On success the
 * receipt is the client's last. */
bool fa_client_upload(fa_client *client, const fa_update *update, Fedagg__V1__MaskedUpdate *masked,
                      fa_payload_source *source, fa_error *err);

/* Keeps `err`, with that reason, as the refusal of a push for that round. Returns false. */
bool fa_client_refuse(fa_client *client, uint64_t round, const char *reason, fa_error *err);

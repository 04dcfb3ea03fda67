/* Converts the messages of a push to and from the server's own types. These run on the call's event loop, and
 * the exchange must hold its slot. */
#pragma once

#include "server/api/grpc/exchange.h"
#include "server/ingest/update.h"

/* Creates an update from the first header message. The caller owns it, and adds its tensors. */
fa_staged_update *fa_push_read_meta(const fa_run_slot *slot, const Fedagg__V1__PushHeader *header,
                                    fa_error *err);

bool fa_push_read_id(const Fedagg__V1__PushHeader *header, fa_upload_id *id, fa_error *err);
bool fa_push_read_digest(ProtobufCBinaryData bytes, fa_digest *digest, fa_error *err);

void fa_push_send_admission(const fa_exchange *exchange, const fa_update_meta *meta, uint64_t offset);
/* These two end the call. */
void fa_push_send_receipt(fa_exchange *exchange, const fa_update_meta *meta, uint64_t position, bool repeated,
                          bool durable);
void fa_push_send_refusal(fa_exchange *exchange, const char *client, const char *tensor, const fa_error *why);

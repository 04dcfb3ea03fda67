/* Calls to another replica. Each blocks, on an event loop of its own. */
#pragma once

#include "fedagg/cluster/cluster.pb-c.h"
#include "server/aggregate/fold/aggregate.h"

typedef struct {
    char address[272];
    bool has_certificate;    /* if so, the call is made over TLS, and only that very certificate is trusted */
    uint8_t certificate[32]; /* its SHA-256 */
    const char *secret;
    uint64_t patience; /* nanoseconds of silence that end a call */
    /* Optional, and asked about every 100 ms on the caller's thread. False ends the call as FA_CANCELLED. */
    bool (*is_wanted)(void *context);
    void *context;
} fa_peer;

/* Whether it answers, and has the run loaded. */
bool fa_peer_ping(const fa_peer *peer, fa_error *err);

/* The file appears at `path` whole and synced, and only if it has that digest. */
bool fa_peer_fetch_file(const fa_peer *peer, Fedagg__Cluster__FileRequest__Kind kind, uint64_t version,
                        fa_digest digest, const char *path, fa_error *err);

/* That digest: of all the file's bytes. Fails with FA_NOT_FOUND if there is no such file. */
bool fa_file_digest(const char *path, fa_digest *digest, fa_error *err);

/* Returns zeros unless the bytes have a digest's size. */
fa_digest fa_digest_from_bytes(ProtobufCBinaryData bytes);

/* What goes with a partial sum. */
typedef struct {
    uint64_t round, discards; /* as in a SumRequest */
    uint64_t updates, clipped;
    fa_digest replica; /* of its id */
} fa_sum_label;

/* Merges the peer's partial sum for the label's round and discards as it arrives, and fills in the rest of
 * the label. After a failure, `into` is of no use until it is reset. */
bool fa_peer_merge_sum(const fa_peer *peer, fa_sum_label *label, fa_aggregate *into, fa_error *err);

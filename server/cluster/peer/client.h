/* Calls to another replica. Any thread may make one. Each call runs its own event loop, and blocks until it
 * ends. The caller owns the fa_peer and all that it points to. */
#pragma once

#include "fedagg/cluster/cluster.pb-c.h"
#include "server/aggregate/fold/aggregate.h"

typedef struct {
    char address[272];
    bool has_certificate;    /* If so, the call uses TLS, and trusts only this certificate. */
    uint8_t certificate[32]; /* This is its SHA-256 hash. */
    const char *secret;
    uint64_t patience; /* A call ends after this many nanoseconds of silence. */
    /* If this is set, the call asks it every 100 ms, and ends with FA_CANCELLED once it returns false. */
    bool (*is_wanted)(void *context);
    void *context;
} fa_peer;

/* Whether it answers, and has the run loaded. */
bool fa_peer_ping(const fa_peer *peer, fa_error *err);

/* The file appears at `path` whole and synced, and only if it has that digest. */
bool fa_peer_fetch_file(const fa_peer *peer, Fedagg__Cluster__FileRequest__Kind kind, uint64_t version,
                        fa_digest digest, const char *path, fa_error *err);

/* Hashes all the file's bytes, for fa_peer_fetch_file. Fails with FA_NOT_FOUND if there is no such file. */
bool fa_file_digest(const char *path, fa_digest *digest, fa_error *err);

/* Returns zeros unless the bytes have a digest's size. */
fa_digest fa_digest_from_bytes(ProtobufCBinaryData bytes);

/* Says which partial sum this is, and how many updates it has. */
typedef struct {
    uint64_t round, discards; /* A SumRequest asks for a sum by these two. */
    uint64_t updates, clipped;
    fa_digest replica; /* This is the hash of the sender's id. */
} fa_sum_label;

/* Merges the peer's partial sum for the label's round and discards as it arrives, and fills in the rest of
 * the label. After a failure, `into` is of no use until it is reset. */
bool fa_peer_merge_sum(const fa_peer *peer, fa_sum_label *label, fa_aggregate *into, fa_error *err);

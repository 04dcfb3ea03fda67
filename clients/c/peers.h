/* The list of sites and their public keys that `fedagg peers` prints, and that a pinned site reads:
 *
 *     {"format": 1, "fingerprint": HEX, "sites": {NAME: HEX OF THE UNCOMPRESSED POINT, ...}}
 *
 * The caller owns a list. Any number of threads may read one. */
#pragma once

#include "core/names.h"
#include "secure/signature.h"

typedef struct {
    char name[FA_MAX_CLIENT_NAME + 1];
    fa_signing_key key;
} fa_pinned_peer;

/* Zeroed, it is empty. */
typedef struct {
    fa_pinned_peer *sites; /* sorted by name */
    size_t count;
} fa_peers;

/* Fails with FA_INVALID for a damaged file, or one whose fingerprint is not that of its list, and with
 * FA_UNSUPPORTED for a newer format. Clear it either way. */
bool fa_peers_read(fa_peers *peers, const char *path, fa_error *err);
void fa_peers_clear(fa_peers *peers);

const fa_signing_key *fa_peers_find(const fa_peers *peers, const char *name); /* or NULL */

/* For a list that the caller has filled in, before any other use. */
void fa_peers_sort(fa_peers *peers);
/* The file's text, which the caller frees. Fails with FA_LIMIT_EXCEEDED if no client would read so much. */
char *fa_peers_json(const fa_peers *peers, fa_error *err);

typedef struct {
    char text[2 * sizeof(fa_sha256) + 1];
} fa_fingerprint;

/* hash("peers", fields(name, key) for each site, sorted), in the notation of the protocol, as hex. */
bool fa_peers_fingerprint(const fa_peers *peers, fa_fingerprint *fingerprint, fa_error *err);

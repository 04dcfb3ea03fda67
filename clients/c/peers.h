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

/* hash("peers", fields(name, key) for each site, sorted), in the notation of the protocol. */
bool fa_peers_fingerprint(const fa_peers *peers, fa_sha256 *fingerprint, fa_error *err);

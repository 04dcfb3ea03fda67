/* The constants and value types of docs/reference/secure-protocol.md, which defines every byte that the
 * library in this folder computes. Unless a header says otherwise, its functions keep no state, do no I/O,
 * and may be called from any thread. Any of them fails with FA_NO_MEMORY if OpenSSL does. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FA_SECURE_PROTOCOL = 1,
    FA_GROUP_MIN = 3,
    FA_GROUP_MAX = 128,
    FA_THRESHOLD_MAX = 2 * FA_GROUP_MAX / 3 + 1,
    FA_SECRET_BYTES = 32,
    FA_SIGNING_KEY_BYTES = 65, /* an uncompressed point of P-256 */
    FA_MAX_SIGNATURE = 72,     /* bytes of DER */
    FA_SEALED_BYTES = 80,
    FA_MAX_LEAVE_REASON = 200, /* bytes */
};

/* As SecureTerms in fedagg.proto. */
typedef struct {
    double range;
    double clip_norm, max_weight; /* 0: none */
    bool is_private;
} fa_secure_terms;

typedef struct {
    uint8_t bytes[32];
} fa_sha256;

/* A seed, a private X25519 key, a derived key, or a share of one of these. Its holder erases it. */
typedef struct {
    uint8_t bytes[FA_SECRET_BYTES];
} fa_secret;

/* Some of a group's sites, by the indices of their adverts. */
typedef struct {
    uint8_t indices[FA_GROUP_MAX]; /* ascending */
    size_t count;
} fa_site_list;

/* How many shares recover a secret, in a group with that many adverts. */
static inline size_t fa_secure_threshold(size_t adverts)
{
    return 2 * adverts / 3 + 1;
}

static inline bool fa_site_list_has(const fa_site_list *list, size_t index)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->indices[i] == index) {
            return true;
        }
    }
    return false;
}

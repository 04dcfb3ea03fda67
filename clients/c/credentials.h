/* Reads the file that `fedagg enroll` makes for a site, and the other files that say who a client is. No
 * message quotes what a file holds, since any part of a damaged one may be the secret. The caller owns what
 * is read, and may be any thread. */
#pragma once

#include "fedagg/error.h"

enum {
    FA_LARGEST_PRIVATE_TEXT = 1 << 20 /* bytes */
};

/* What is absent is NULL. Zeroed, it is empty. */
typedef struct {
    const char *server, *name, *role;
    bool tls;
    const char *ca, *certificate, *key; /* PEM. A site that made its own key has that in another file. */
    const char *token;
    struct json_t *document; /* which the texts point into */
} fa_credentials;

/* Fails with FA_INVALID for a damaged file, and FA_UNSUPPORTED for a newer format. Clear it either way. */
bool fa_credentials_read(fa_credentials *credentials, const char *path, fa_error *err);
void fa_credentials_clear(fa_credentials *credentials);

/* The text of a small file or a pipe as UTF-8, though Windows may have saved it with a byte order mark or as
 * UTF-16. */
char *fa_private_text_read(const char *path, fa_error *err);
void fa_private_text_free(char *text); /* wipes it first; accepts NULL */

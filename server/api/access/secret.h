/* Makes tokens, and reads and writes the small files that hold secrets. No error from here quotes a secret.
 * Any thread may call these functions. */
#pragma once

#include <stdint.h>

#include "fedagg/error.h"

typedef struct {
    char text[65];
} fa_token;

/* The SHA-256 of a token or of a certificate, by which the daemon knows it. */
typedef struct {
    uint8_t bytes[32];
} fa_proof;

bool fa_token_make(fa_token *token, fa_error *err);
/* Warns if other users can read the file. Fails with FA_NOT_FOUND if there is none. */
bool fa_token_load(const char *path, fa_token *token, fa_error *err);
/* A token is long and random, so its hash needs no salt and no stretching. */
bool fa_token_proof(const char *token, fa_proof *proof, fa_error *err);

/* The whole text of a regular file of up to 4 MiB, for fa_secret_free. */
char *fa_secret_load(const char *path, fa_error *err);
void fa_secret_free(char *text); /* wipes it; accepts NULL */
void fa_secret_warn_if_exposed(const char *path);

/* These replace the file, whole or not at all. The first is for its owner alone. The second can be read by
 * all, whatever the umask, so that a daemon can read what root has written for it. */
bool fa_secret_save(const char *path, const char *text, fa_error *err);
bool fa_public_save(const char *path, const char *text, fa_error *err);

/* Whether anything has that name, even a link that leads nowhere. */
bool fa_path_is_taken(const char *path);
/* Folds into `stamp` all that shows whether the file has changed. A NULL path adds nothing. */
void fa_stamp_add(uint64_t *stamp, const char *path);

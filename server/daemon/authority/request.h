/* A key that is made at a site, and the request with which the site asks to be enrolled. A request is a
 * PKCS#10 certificate request in PEM. Only its common name and its key are used, so a site cannot ask for any
 * other property of its certificate. Commands call this module on their one thread. */
#pragma once

#include "core/names.h"
#include "server/daemon/authority/certificate.h"

#define FA_KEY_SUFFIX ".key"
#define FA_REQUEST_SUFFIX ".request"

/* The caller owns it. Zeroed, it is empty. */
typedef struct {
    char name[FA_MAX_CLIENT_NAME + 1];
    EVP_PKEY *key; /* only the public half */
} fa_key_request;

/* Makes a key, and writes it and its request. Fails, having changed nothing, if either file exists. */
bool fa_key_request_create(const char *name, const char *key_path, const char *request_path, fa_error *err);

/* Checks that the key is P-256, and that it has signed the request. Clear `request` even if this fails. */
bool fa_key_request_load(fa_key_request *request, const char *path, fa_error *err);
void fa_key_request_clear(fa_key_request *request);

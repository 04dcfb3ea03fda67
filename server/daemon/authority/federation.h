/* The folder that `fedagg init` makes: a configuration, a private certificate authority, and the
 * server's certificate. Commands call this module on their one thread. The daemon only reads the files. */
#pragma once

#include "core/fs.h"
#include "server/daemon/authority/certificate.h"

#define FA_CONFIG_FILE "fedagg.yaml"
#define FA_ADDRESS_FILE "address" /* HOST:PORT, as sites reach the server */
#define FA_CA_FILE "ca.pem"
#define FA_CA_KEY_FILE "ca.key"
#define FA_BROWSER_FILE "browser.pem" /* trusts the server's hosts, and no other site */
#define FA_SERVER_FILE "server.pem"
#define FA_SERVER_KEY_FILE "server.key"
#define FA_METRICS_TOKEN_FILE "metrics.token"
#define FA_IDENTITIES_FOLDER "identities"
#define FA_CREDENTIALS_SUFFIX ".credentials"
#define FA_FIRST_ADMIN "admin"

typedef struct {
    const char *folder;
    fa_text_list hosts; /* sites are told of the first */
    uint64_t port, http_port, clients_per_round, days;
} fa_federation_options;

/* Fails, having changed nothing, if the folder has any of the files that it would write. */
bool fa_federation_create(const fa_federation_options *options, fa_error *err);

/* Replaces the server's certificate, and the one for browsers. The server keeps its hosts if none is given,
 * and its key if that is there. */
bool fa_federation_renew(const char *folder, const fa_text_list *hosts, uint64_t days, time_t *expires,
                         fa_error *err);

/* Loads the authority's key and certificate. Clear `authority` even if this fails. */
bool fa_federation_authority(const char *folder, fa_keypair *authority, fa_error *err);

fa_path fa_federation_path(const char *folder, const char *file);
/* Returns, for example, "host:7070" or "[::1]:7070" */
fa_path fa_host_and_port(const char *host, uint64_t port);

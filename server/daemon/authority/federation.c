#include "server/daemon/authority/federation.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/checked.h"
#include "core/digest.h"
#include "server/daemon/authority/enrollment.h"

enum {
    AUTHORITY_DAYS = 20 * 365
};

#define CONFIG_TEXT                                                                                          \
    "# The daemon's configuration, for `fedagg serve --config FILE`. Each option of\n"                       \
    "# `fedagg serve --help` can be a key here. Paths are relative to this file.\n"                          \
    "\n"                                                                                                     \
    "# Where the run and its models are kept.\n"                                                             \
    "state-dir: state\n"                                                                                     \
    "# The initial model. Without one, the first client to call init supplies it.\n"                         \
    "# model: init.safetensors\n"                                                                            \
    "# A round closes when it has this many updates.\n"                                                      \
    "clients-per-round: %" PRIu64 "\n"                                                                       \
    "# The rounds in the whole run. If no start has given a number, it has no end.\n"                        \
    "# rounds: 20\n"                                                                                         \
    "\n"                                                                                                     \
    "# Every interface, IPv4 and IPv6. Sites need only the first port. The second has\n"                     \
    "# the page, /metrics and the probes.\n"                                                                 \
    "listen: \":%" PRIu64 "\"\n"                                                                             \
    "http: \":%" PRIu64 "\"\n"                                                                               \
    "\n"                                                                                                     \
    "# Both ports speak TLS with this certificate. `fedagg renew` replaces it.\n"                            \
    "tls-cert: " FA_SERVER_FILE "\n"                                                                         \
    "tls-key: " FA_SERVER_KEY_FILE "\n"                                                                      \
    "# The authority that signs the sites' certificates.\n"                                                  \
    "client-ca: " FA_CA_FILE "\n"                                                                            \
    "# Who may call. `fedagg enroll` and `fedagg revoke` change it, with no restart.\n"                      \
    "identities: " FA_IDENTITIES_FOLDER "\n"                                                                 \
    "# The bearer token for Prometheus. It opens /metrics and nothing else.\n"                               \
    "metrics-token-file: " FA_METRICS_TOKEN_FILE "\n"

/* All that is written, with what is in a folder before the folder. */
static const char *const files[] = {
    FA_CONFIG_FILE,
    FA_ADDRESS_FILE,
    FA_CA_FILE,
    FA_CA_KEY_FILE,
    FA_BROWSER_FILE,
    FA_SERVER_FILE,
    FA_SERVER_KEY_FILE,
    FA_METRICS_TOKEN_FILE,
    (FA_FIRST_ADMIN FA_CREDENTIALS_SUFFIX),
    (FA_IDENTITIES_FOLDER "/" FA_FIRST_ADMIN FA_IDENTITY_SUFFIX),
    FA_IDENTITIES_FOLDER,
};

fa_path fa_federation_path(const char *folder, const char *file)
{
    return fa_path_of("%s/%s", folder, file);
}

fa_path fa_host_and_port(const char *host, uint64_t port)
{
    return fa_path_of(strchr(host, ':') ? "[%s]:%" PRIu64 : "%s:%" PRIu64, host, port);
}

static bool save_key(const char *folder, const char *file, const EVP_PKEY *key, fa_error *err)
{
    char *pem = fa_key_pem(key, err);
    bool ok = pem && fa_secret_save(fa_federation_path(folder, file).text, pem, err);
    fa_secret_free(pem);
    return ok;
}

static bool save_certificate(const char *folder, const char *file, const X509 *certificate, fa_error *err)
{
    char *pem = fa_x509_pem(certificate, err);
    bool ok = pem && fa_public_save(fa_federation_path(folder, file).text, pem, err);
    fa_secret_free(pem);
    return ok;
}

bool fa_federation_authority(const char *folder, fa_keypair *authority, fa_error *err)
{
    authority->key = fa_key_load(fa_federation_path(folder, FA_CA_KEY_FILE).text, err);
    authority->certificate =
        authority->key ? fa_x509_load(fa_federation_path(folder, FA_CA_FILE).text, err) : NULL;
    return authority->certificate &&
           (X509_check_private_key(authority->certificate, authority->key) == 1 ||
            fa_fail(err, FA_INVALID, "in %s, " FA_CA_KEY_FILE " is not the key of " FA_CA_FILE, folder));
}

/* ---- The server's certificate */

static bool save_browser_root(const char *folder, const fa_keypair *authority, const X509 *server,
                              fa_error *err)
{
    X509 *root = fa_x509_constrain(authority, server, err);
    bool ok = root && save_certificate(folder, FA_BROWSER_FILE, root, err);
    X509_free(root);
    return ok;
}

/* With the same key, a renewal changes one file, and the daemon never sees a pair that does not match. */
static bool certify_server(const char *folder, const fa_keypair *authority,
                           const fa_certificate_options *options, time_t *expires, fa_error *err)
{
    fa_path key_path = fa_federation_path(folder, FA_SERVER_KEY_FILE);
    bool has_key = fa_path_is_taken(key_path.text);
    fa_keypair server = {.key = has_key ? fa_key_load(key_path.text, err) : NULL};
    bool ok = (server.key || !has_key) && fa_keypair_certify(&server, authority, options, err) &&
              (has_key || save_key(folder, FA_SERVER_KEY_FILE, server.key, err)) &&
              save_certificate(folder, FA_SERVER_FILE, server.certificate, err) &&
              save_browser_root(folder, authority, server.certificate, err);
    *expires = ok ? fa_x509_expiry(server.certificate) : 0;
    fa_keypair_clear(&server);
    return ok;
}

/* An operator may have put a certificate of their own in its place, and that is not ours to replace. */
static bool find_previous(const char *folder, const fa_keypair *authority, X509 **found, fa_error *err)
{
    fa_path path = fa_federation_path(folder, FA_SERVER_FILE);
    *found = fa_x509_load(path.text, err);
    return (*found || fa_fail_within(err, "without --host, the hosts come from the old certificate")) &&
           (X509_verify(*found, authority->key) == 1 ||
            fa_fail(err, FA_INVALID, "%s is from another authority; give --host to replace it all the same",
                    path.text));
}

bool fa_federation_renew(const char *folder, const fa_text_list *hosts, uint64_t days, time_t *expires,
                         fa_error *err)
{
    fa_keypair authority = {0};
    X509 *previous = NULL;
    bool ok = fa_federation_authority(folder, &authority, err) &&
              (hosts->count > 0 || find_previous(folder, &authority, &previous, err)) &&
              certify_server(folder, &authority,
                             &(fa_certificate_options){FA_FOR_SERVER, "fedagg server", days, hosts, previous},
                             expires, err);
    X509_free(previous);
    fa_keypair_clear(&authority);
    return ok;
}

/* ---- A new folder */

/* Its name is its own, so that a machine can trust the authorities of two federations. */
static bool create_authority(const char *folder, fa_error *err)
{
    fa_name name = fa_name_of("fedagg authority %.8s", fa_digest_hex(fa_digest_random()).text);
    fa_keypair authority = {0};
    bool ok =
        fa_keypair_certify(&authority, &authority,
                           &(fa_certificate_options){FA_FOR_AUTHORITY, name.text, AUTHORITY_DAYS}, err) &&
        save_key(folder, FA_CA_KEY_FILE, authority.key, err) &&
        save_certificate(folder, FA_CA_FILE, authority.certificate, err);
    fa_keypair_clear(&authority);
    return ok;
}

static bool save_settings(const fa_federation_options *options, fa_error *err)
{
    char config[sizeof CONFIG_TEXT + 64];
    snprintf(config, sizeof config, CONFIG_TEXT, options->clients_per_round, options->port,
             options->http_port);
    fa_path address = fa_path_of("%s\n", fa_host_and_port(options->hosts.items[0], options->port).text);
    fa_token token;
    return fa_token_make(&token, err) &&
           fa_secret_save(fa_federation_path(options->folder, FA_METRICS_TOKEN_FILE).text, token.text, err) &&
           fa_public_save(fa_federation_path(options->folder, FA_ADDRESS_FILE).text, address.text, err) &&
           fa_public_save(fa_federation_path(options->folder, FA_CONFIG_FILE).text, config, err);
}

/* The first admin has a token, not a certificate, since a token also opens the dashboard in a browser. */
static bool fill(const fa_federation_options *options, fa_error *err)
{
    const char *folder = options->folder;
    fa_path credentials = fa_federation_path(folder, FA_FIRST_ADMIN FA_CREDENTIALS_SUFFIX);
    fa_path identities = fa_federation_path(folder, FA_IDENTITIES_FOLDER);
    const fa_enrollment admin = {.folder = folder,
                                 .identities = identities.text,
                                 .name = FA_FIRST_ADMIN,
                                 .out = credentials.text,
                                 .admin = true,
                                 .token = true};
    time_t expires;
    return create_authority(folder, err) &&
           fa_federation_renew(folder, &options->hosts, options->days, &expires, err) &&
           save_settings(options, err) && fa_enroll(&admin, err);
}

static bool check_unused(const char *folder, fa_error *err)
{
    for (size_t i = 0; i < FA_COUNT(files); i++) {
        fa_path path = fa_federation_path(folder, files[i]);
        if (fa_path_is_taken(path.text)) {
            return fa_fail(err, FA_INVALID, "%s exists, and init overwrites nothing; choose another folder",
                           path.text);
        }
    }
    return true;
}

bool fa_federation_create(const fa_federation_options *options, fa_error *err)
{
    int lock = fa_folder_lock(options->folder, err);
    bool unused = lock >= 0 && check_unused(options->folder, err);
    bool ok = unused && fill(options, err);
    for (size_t i = 0; unused && !ok && i < FA_COUNT(files); i++) {
        (void)remove(fa_federation_path(options->folder, files[i]).text);
    }
    fa_fs_close(lock);
    return ok;
}

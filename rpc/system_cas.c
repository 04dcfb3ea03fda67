/* A distribution's own OpenSSL knows where the CAs are. The copy in the wheel runs on any distribution, so
 * its folder does not exist, and the CAs are looked for in the usual places. */
#include "rpc/system_cas.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/checked.h"

static const char *const bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* RHEL, Fedora, Amazon Linux */
    "/etc/pki/tls/certs/ca-bundle.crt",                  /* their older name */
    "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    "/etc/ssl/cert.pem",                                 /* Alpine */
};

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value;
}

bool fa_system_cas_trust(SSL_CTX *context)
{
    if (is_set(X509_get_default_cert_file_env()) || is_set(X509_get_default_cert_dir_env()) ||
        access(X509_get_default_cert_area(), F_OK) == 0) {
        return SSL_CTX_set_default_verify_paths(context);
    }
    for (size_t i = 0; i < FA_COUNT(bundles); i++) {
        /* As OpenSSL does with its default file, this passes over one that is missing or empty. */
        ERR_set_mark();
        bool is_loaded = SSL_CTX_load_verify_file(context, bundles[i]);
        ERR_pop_to_mark();
        if (is_loaded) {
            break;
        }
    }
    return SSL_CTX_load_verify_dir(context, "/etc/ssl/certs");
}

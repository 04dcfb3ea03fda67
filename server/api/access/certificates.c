#include "server/api/access/certificates.h"

#include <inttypes.h>
#include <time.h>

#include "core/log.h"
#include "server/api/access/secret.h"

enum {
    SECONDS_A_DAY = 24 * 3600,
    DAYS_OF_WARNING = 30
};

static uint64_t stamp_of(const fa_access_options *options)
{
    uint64_t stamp = 0;
    fa_stamp_add(&stamp, options->tls_cert);
    fa_stamp_add(&stamp, options->tls_key);
    fa_stamp_add(&stamp, options->client_ca);
    return stamp;
}

static bool read_pem(const char *option, const char *path, char **text, fa_error *err)
{
    *text = path ? fa_secret_load(path, err) : NULL;
    return *text || !path || fa_fail_within(err, "--%s", option);
}

static bool install(fa_certificates *self, const fa_tls_options *texts, fa_error *err)
{
    if (self->tls) {
        return fa_tls_replace(self->tls, texts, err);
    }
    self->tls = fa_tls_create_server(texts, err);
    return self->tls != NULL;
}

static void warn_of_expiry(const fa_certificates *self)
{
    fa_certificate own;
    if (!fa_tls_own_certificate(self->tls, &own)) {
        return;
    }
    int64_t left = own.expires - time(NULL);
    if (left < 0) {
        fa_log(FA_LOG_WARNING, "%s has expired, so clients will refuse it: renew it",
               self->options->tls_cert);
    } else if (left / SECONDS_A_DAY < DAYS_OF_WARNING) {
        fa_log(FA_LOG_WARNING, "%s expires within %" PRId64 " days: renew it", self->options->tls_cert,
               left / SECONDS_A_DAY + 1);
    }
}

static bool load(fa_certificates *self, fa_error *err)
{
    const fa_access_options *options = self->options;
    char *certificate = NULL;
    char *key = NULL;
    char *ca = NULL;
    bool ok = read_pem("tls-cert", options->tls_cert, &certificate, err) &&
              read_pem("tls-key", options->tls_key, &key, err) &&
              read_pem("client-ca", options->client_ca, &ca, err) &&
              (install(self, &(fa_tls_options){certificate, key, ca}, err) ||
               fa_fail_within(err, "--tls-cert %s, --tls-key %s%s%s", options->tls_cert, options->tls_key,
                              ca ? ", --client-ca " : "", ca ? options->client_ca : ""));
    fa_secret_free(certificate);
    fa_secret_free(key);
    fa_secret_free(ca);
    if (ok) {
        fa_secret_warn_if_exposed(options->tls_key);
        warn_of_expiry(self);
    }
    return ok;
}

bool fa_certificates_open(fa_certificates *certificates, const fa_access_options *options, fa_error *err)
{
    *certificates = (fa_certificates){.options = options, .stamp = stamp_of(options)};
    return !options->tls_cert || load(certificates, err);
}

void fa_certificates_close(fa_certificates *certificates)
{
    fa_tls_free(certificates->tls);
    certificates->tls = NULL;
}

void fa_certificates_refresh(fa_certificates *certificates)
{
    uint64_t stamp = stamp_of(certificates->options);
    bool changed = stamp != certificates->stamp;
    if (!changed && !certificates->retry) {
        return;
    }
    certificates->stamp = stamp;
    fa_error err;
    bool ok = load(certificates, &err);
    certificates->retry = !ok && (err.code == FA_IO || err.code == FA_NO_MEMORY);
    if (ok) {
        fa_log(FA_LOG_INFO, "now serving the certificate in %s", certificates->options->tls_cert);
    } else if (changed) {
        fa_log(FA_LOG_WARNING, "the old certificates stay in use: %s", err.message);
    }
}

/* Keeps the daemon's TLS up to date with the files that --tls-cert, --tls-key and --client-ca name. Only the
 * main thread calls these functions. Any thread may use the fa_tls, which this struct owns. */
#pragma once

#include "rpc/tls.h"
#include "server/api/access/options.h"

typedef struct {
    const fa_access_options *options;
    fa_tls *tls; /* NULL if the daemon has no certificate */
    uint64_t stamp;
    bool retry;
} fa_certificates;

bool fa_certificates_open(fa_certificates *certificates, const fa_access_options *options, fa_error *err);
void fa_certificates_close(fa_certificates *certificates);

/* Takes up files that have changed. While they are broken or do not match, the old ones stay in use. */
void fa_certificates_refresh(fa_certificates *certificates);

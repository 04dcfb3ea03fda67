/* The state of the run and the daemon, for Prometheus. The requests' own metrics come from the meter. */
#pragma once

#include "rpc/tls.h"
#include "server/api/grpc/service.h"

/* Those that even a private run shows to anybody. */
void fa_gauges_write_public(const fa_service *service, FILE *out);
void fa_gauges_write_load(const fa_host *host, size_t connections, FILE *out);
void fa_gauges_write_certificate(fa_tls *tls, FILE *out); /* nothing for NULL */

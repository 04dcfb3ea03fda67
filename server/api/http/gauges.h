/* The state of the run and the daemon, for Prometheus. The requests' own metrics come from the meter. They
 * are written on the HTTP port's event loop. */
#pragma once

#include "rpc/tls.h"
#include "server/api/service.h"

/* Even a private run shows the first function's gauges to anybody. While the run is being changed, the slot
 * is NULL, and the functions leave out the run's gauges. */
void fa_gauges_write_public(const fa_service *service, const fa_run_slot *slot, FILE *out);
void fa_gauges_write_load(const fa_host *host, const fa_run_slot *slot, size_t connections, FILE *out);
void fa_gauges_write_groups(const fa_service *service, const fa_run_slot *slot, FILE *out);
void fa_gauges_write_certificate(fa_tls *tls, FILE *out); /* nothing for NULL */

/* The state of the run and the daemon, for Prometheus. The requests' own metrics come from the meter. */
#pragma once

#include "server/service/service.h"

void fa_gauges_write(const fa_service *service, size_t connections, FILE *out);

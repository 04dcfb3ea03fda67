/* A meter as Prometheus sees it. */
#pragma once

#include "server/base/cost/meter.h"

/* NULL for either list gives the default. */
fa_meter *meter_with(const char *accessors, const char *measurements);

/* The sum of the samples whose lines start with this, or -1 if there are none. */
double scrape(fa_meter *meter, const char *prefix);
/* The same for seconds, as whole nanoseconds. There must be a sample. */
uint64_t scrape_nanoseconds(fa_meter *meter, const char *prefix);

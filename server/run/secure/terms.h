/* What a secure run's options mean for its sites. Any thread may call it. */
#pragma once

#include "fedagg/v1/fedagg.pb-c.h"
#include "server/aggregate/options/options.h"

Fedagg__V1__SecureTerms fa_secure_terms_of(const fa_aggregate_options *options);

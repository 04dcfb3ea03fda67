#include "server/run/secure/terms.h"

#include "secure/protocol.h"
#include "server/aggregate/privacy/options.h"

Fedagg__V1__SecureTerms fa_secure_terms_of(const fa_aggregate_options *options)
{
    Fedagg__V1__SecureTerms terms = FEDAGG__V1__SECURE_TERMS__INIT;
    terms.protocol = FA_SECURE_PROTOCOL;
    terms.range = options->secure.range;
    terms.clip_norm = options->clip_norm;
    terms.max_weight = options->max_weight;
    terms.is_private = fa_is_private(&options->privacy);
    return terms;
}

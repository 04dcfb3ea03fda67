/* Shamir's secret sharing over GF(256), modulo x^8 + x^4 + x^3 + x^2 + 1. The site with index i holds the
 * values at i + 1. No branch or memory address depends on a secret. Any thread may call these functions. */
#pragma once

#include "fedagg/error.h"
#include "secure/protocol.h"

/* Writes the shares for indices 0 to count - 1. Requires 1 <= threshold <= count <= FA_GROUP_MAX. */
bool fa_shamir_split(const fa_secret *secret, size_t threshold, size_t count, fa_secret *shares,
                     fa_error *err);

/* shares[k] is the share of the site holders->indices[k]. Too few shares, or a wrong one, give a wrong
 * secret and no error, so check the result against the advert. */
void fa_shamir_combine(const fa_site_list *holders, const fa_secret *shares, fa_secret *secret);

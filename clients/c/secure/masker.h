/* Makes the bytes of a masked upload, one window at a time, as the push asks for them. A masker borrows the
 * delta. Its creator owns it, and one thread at a time uses it. */
#pragma once

#include "clients/c/payload.h"
#include "clients/c/secure/delta.h"
#include "secure/site.h"

typedef struct fa_masker fa_masker;

/* `weight` is the site's own, as it advertised it. */
fa_masker *fa_masker_create(const fa_delta_set *delta, const fa_site_masks *masks, double weight,
                            bool toward_zero, fa_error *err);
void fa_masker_free(fa_masker *masker); /* erases it; accepts NULL */

/* The tensors of words, with no values, in the order of the payload. There is one for each of the delta's. */
const fa_tensor *fa_masker_tensors(const fa_masker *masker);
uint64_t fa_masker_check_word(const fa_masker *masker);

/* It fails with FA_UNSAFE rather than give other bytes for a window that it has made before, since two
 * updates under one mask would show their difference. */
fa_payload_source *fa_masker_source(fa_masker *masker);

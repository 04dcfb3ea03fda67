/* An update as secure aggregation sends it: a delta for every tensor that is neither frozen nor local. The
 * values are computed in tiles when they are wanted, so there is no copy of the model. A delta borrows the
 * update, the base model and the roles. Its creator owns it, and one thread at a time uses it. */
#pragma once

#include "clients/c/client.h"
#include "secure/numbers.h"

enum {
    FA_DELTA_TILE = 2048
}; /* values */

typedef struct {
    const fa_tensor *base;
    const fa_tensor *given; /* NULL if the update leaves this tensor out */
    bool is_given_as_delta;
    fa_word_format format;
} fa_delta_tensor;

typedef struct {
    fa_delta_tensor *tensors; /* by name, so tensor k has the mask stream k + 1 */
    size_t count;
    double clip_scale; /* of the float tensors */
} fa_delta_set;

/* Checks the update as the daemon would check a plain one, clips it, and checks it against the ranges. `base`
 * has passed fa_version_hash with these roles. Fails with the daemon's reasons, with FA_OUT_OF_RANGE for a
 * delta beyond its range, or with FA_UNSUPPORTED for a compressed tensor. Clear it either way. */
bool fa_delta_set_init(fa_delta_set *set, const fa_update *update, const fa_fetched *roles,
                       const fa_model *base, const fa_secure_terms *terms, fa_error *err);
void fa_delta_set_clear(fa_delta_set *set);

/* Writes `count` values of the clipped delta of one of its tensors, from element `first`. */
void fa_delta_set_read(const fa_delta_set *set, const fa_delta_tensor *tensor, uint64_t first, size_t count,
                       double *delta);

/* The update's entry in a site's record. */
bool fa_delta_set_entry(const fa_delta_set *set, fa_sha256 *entry, fa_error *err);

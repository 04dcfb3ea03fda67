#include "server/aggregate/privacy/options.h"

#include <inttypes.h>

#include "server/aggregate/privacy/accountant.h"

/* Within these, neither a square nor the noise itself can overflow or vanish. */
#define LEAST_SCALE 1e-50
#define GREATEST_SCALE 1e50

static bool check_scale(const char *option, double value, fa_error *err)
{
    return (value >= LEAST_SCALE && value <= GREATEST_SCALE) ||
           fa_fail(err, FA_INVALID, "in a private run %s must be from %g to %g", option, LEAST_SCALE,
                   GREATEST_SCALE);
}

static bool check_budget(const fa_privacy_options *privacy, fa_error *err)
{
    if (privacy->delta == 0) {
        return fa_fail(err, FA_INVALID, "--dp-delta must be above 0: Gaussian noise gives no pure epsilon");
    }
    double first = fa_epsilon_of(privacy, 1);
    if (privacy->epsilon == 0) {
        return fa_fail(err, FA_INVALID,
                       "--dp-noise needs --dp-epsilon, the budget at which the run ends; with this noise "
                       "one round costs %.4g, and 100 cost %.4g",
                       first, fa_epsilon_of(privacy, 100));
    }
    return first <= privacy->epsilon ||
           fa_fail(err, FA_INVALID,
                   "--dp-epsilon %g does not cover one round, which costs %.4g at --dp-noise %g and "
                   "--dp-delta %g; raise the noise or the budget",
                   privacy->epsilon, first, privacy->noise, privacy->delta);
}

bool fa_privacy_check_options(const fa_privacy_options *options, double clip_norm, fa_error *err)
{
    if (!fa_is_private(options)) {
        return options->epsilon == 0 ||
               fa_fail(err, FA_INVALID, "--dp-epsilon needs --dp-noise: without noise nothing is private");
    }
    if (clip_norm == 0) {
        return fa_fail(err, FA_INVALID,
                       "--dp-noise needs --clip-norm: no noise can hide a client whose delta has no bound");
    }
    return check_scale("--dp-noise", options->noise, err) && check_scale("--clip-norm", clip_norm, err) &&
           check_budget(options, err);
}

bool fa_privacy_check_size(const fa_privacy_options *options, uint64_t clients_per_round, uint64_t updates,
                           fa_error *err)
{
    return !fa_is_private(options) || updates <= clients_per_round ||
           fa_fail(err, FA_INVALID,
                   "a private round's sum is divided by --clients-per-round, which cannot be less than the "
                   "%" PRIu64 " updates that the open round has",
                   updates);
}

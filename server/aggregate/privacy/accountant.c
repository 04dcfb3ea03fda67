/* One release with noise multiplier z has a Renyi divergence of a / (2 z^2) at order a, and divergences add
 * up. Each order then gives a valid epsilon, by Canonne, Kamath and Steinke's conversion, so the least is
 * taken. The orders are those that the dp-accounting package tries, so that the two state the same figure. */
#include "server/aggregate/privacy/accountant.h"

#include <math.h>

static double epsilon_at(double order, double cost, double delta)
{
    double divergence = order * cost;
    /* Total variation is at most sqrt(1 - exp(-divergence)), and delta alone covers that much. */
    if (-expm1(-divergence) < delta * delta) {
        return 0;
    }
    return fmax(0, divergence + log1p(-1 / order) - log(delta * order) / (order - 1));
}

double fa_epsilon_of(const fa_privacy_options *options, uint64_t releases)
{
    if (releases == 0) {
        return 0;
    }
    double cost = (double)releases / (2 * options->noise * options->noise);
    double least = INFINITY;
    for (int tenths = 11; tenths < 110; tenths++) {
        least = fmin(least, epsilon_at(tenths / 10.0, cost, options->delta));
    }
    for (int order = 11; order < 64; order++) {
        least = fmin(least, epsilon_at(order, cost, options->delta));
    }
    for (int order = 128; order <= 1024; order *= 2) {
        least = fmin(least, epsilon_at(order, cost, options->delta));
    }
    return least;
}

uint64_t fa_affordable_releases(const fa_privacy_options *options)
{
    uint64_t within = 0;
    uint64_t beyond = FA_MOST_RELEASES + 1;
    while (beyond - within > 1) {
        uint64_t middle = within + (beyond - within) / 2;
        if (fa_epsilon_of(options, middle) <= options->epsilon) {
            within = middle;
        } else {
            beyond = middle;
        }
    }
    return within;
}

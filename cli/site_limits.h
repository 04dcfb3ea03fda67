/* The options with which `push` sets a site's own limits under secure aggregation. Only the main thread uses
 * them. */
#pragma once

#include "fedagg/client.h"
#include "server/base/options/options.h"

/* What was not given is zero. */
typedef struct {
    const char *peers, *record_dir;
    bool secure_aggregation, share_metrics;
    uint64_t min_group;
    double max_range, max_weight_share;
} fa_site_limit_settings;

extern const fa_option fa_site_limit_options[7];

/* Refuses an option that would have no effect. */
bool fa_site_limits_check(const fa_site_limit_settings *settings, fa_error *err);
void fa_site_limits_apply(const fa_site_limit_settings *settings, fa_client_options *options);

#include "cli/site_limits.h"

#include <stdlib.h>

#include "secure/protocol.h"

static bool read_range(const char *text, void *field, fa_error *err)
{
    char *end;
    double range = *(double *)field = strtod(text, &end);
    return (!*end && range > 0) || fa_fail(err, FA_INVALID, "expected a number above 0, got '%.80s'", text);
}

static bool read_share(const char *text, void *field, fa_error *err)
{
    return (read_range(text, field, err) && *(double *)field <= 1) ||
           fa_fail(err, FA_INVALID, "expected a fraction above 0 and up to 1, such as 0.9, got '%.80s'",
                   text);
}

#define FIELD(member) offsetof(fa_site_limit_settings, member)

// clang-format off
const fa_option fa_site_limit_options[] = {
    {"peers", FA_OPTION_TEXT, FIELD(peers), "FILE",
     .help = "The list from `fedagg peers`. Join a group only with these sites, and never send an unmasked "
             "update. Needs --base."},
    {"secure-aggregation", FA_OPTION_SWITCH, FIELD(secure_aggregation),
     .help = "Never send an unmasked update, whatever the server says."},
    {"min-group", FA_OPTION_COUNT, FIELD(min_group), "M", .min = FA_GROUP_MIN, .max = FA_THRESHOLD_MAX,
     .implied = "3", .help = "Join a group only if its sum will have at least this many updates."},
    {"max-range", FA_OPTION_CUSTOM, FIELD(max_range), "R", .read = read_range, .implied = "8",
     .help = "With --peers: the widest --secure-range that this site accepts."},
    {"max-weight-share", FA_OPTION_CUSTOM, FIELD(max_weight_share), "FRACTION", .read = read_share,
     .implied = "0.9", .help = "With --peers: the most of a group's weight that one site may have."},
    {"share-metrics", FA_OPTION_SWITCH, FIELD(share_metrics),
     .help = "With --peers: send --metric values, although they are not masked."},
    {"record-dir", FA_OPTION_TEXT, FIELD(record_dir), "DIR", .implied = "the key file's path, and then .record",
     .help = "With --peers: the folder in which this site records what it has masked."},
};
// clang-format on

bool fa_site_limits_check(const fa_site_limit_settings *settings, fa_error *err)
{
    const char *flag = settings->max_range > 0          ? "--max-range"
                       : settings->max_weight_share > 0 ? "--max-weight-share"
                       : settings->record_dir           ? "--record-dir"
                                                        : NULL;
    return settings->peers || !flag || fa_fail(err, FA_INVALID, "%s needs --peers", flag);
}

void fa_site_limits_apply(const fa_site_limit_settings *settings, fa_client_options *options)
{
    options->peers = settings->peers;
    options->secure_aggregation = settings->secure_aggregation;
    options->share_metrics = settings->share_metrics;
    options->min_group = settings->min_group;
    options->max_range = settings->max_range;
    options->max_weight_share = settings->max_weight_share;
    options->record_dir = settings->record_dir;
}

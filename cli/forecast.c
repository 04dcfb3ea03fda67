#include "cli/forecast.h"

#include <inttypes.h>

#include "core/checked.h"
#include "server/aggregate/privacy/accountant.h"
#include "server/aggregate/privacy/options.h"

typedef struct {
    uint64_t affordable, rounds;
    double epsilon;   /* of those rounds */
    double deviation; /* of the noise in each value of a mean; 0 if the round's size was not given */
} forecast;

static forecast forecast_of(const fa_config *config)
{
    forecast plan = {.affordable = fa_affordable_releases(&config->run.aggregate.privacy)};
    plan.rounds = config->run.rounds > 0 ? fa_min(config->run.rounds, plan.affordable) : plan.affordable;
    plan.epsilon = fa_epsilon_of(&config->run.aggregate.privacy, plan.rounds);
    if (config->run.aggregate.clients_per_round > 0) {
        plan.deviation = config->run.aggregate.privacy.noise * config->run.aggregate.clip_norm /
                         (double)config->run.aggregate.clients_per_round;
    }
    return plan;
}

void fa_print_privacy_plan(const fa_config *config)
{
    if (!fa_is_private(&config->run.aggregate.privacy)) {
        return;
    }
    forecast plan = forecast_of(config);
    printf("\nPrivacy\n  %10" PRIu64 "  rounds that --dp-epsilon %g covers\n", plan.affordable,
           config->run.aggregate.privacy.epsilon);
    printf("  %10.4g  epsilon after round %" PRIu64 ", the last, at delta %g\n", plan.epsilon, plan.rounds,
           config->run.aggregate.privacy.delta);
    if (plan.deviation > 0) {
        printf("  %10.4g  standard deviation of each round's noise, in each value\n", plan.deviation);
    }
}

bool fa_add_privacy_plan(json_t *json, const fa_config *config)
{
    if (!fa_is_private(&config->run.aggregate.privacy)) {
        return true;
    }
    forecast plan = forecast_of(config);
    json_t *privacy = json_pack("{s:I, s:I, s:f, s:f, s:o}", "affordable_rounds", (json_int_t)plan.affordable,
                                "rounds", (json_int_t)plan.rounds, "epsilon", plan.epsilon, "delta",
                                config->run.aggregate.privacy.delta, "deviation",
                                plan.deviation > 0 ? json_real(plan.deviation) : json_null());
    return json_object_set_new(json, "privacy", privacy) == 0;
}

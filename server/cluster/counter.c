#include "server/cluster/counter.h"

#include <stdio.h>

void fa_counter_init(fa_counter *counter)
{
    *counter = (fa_counter){0};
    fa_monitor_init(&counter->monitor);
    fa_signal_init(&counter->changed);
}

void fa_counter_set_secret(fa_counter *counter, const char *secret)
{
    fa_monitor_enter(&counter->monitor);
    snprintf(counter->secret, sizeof counter->secret, "%s", secret);
    fa_monitor_leave(&counter->monitor);
}

void fa_counter_lend(fa_counter *counter, const fa_aggregate *sum, const fa_sum_label *label)
{
    fa_monitor_enter(&counter->monitor);
    counter->sum = sum;
    counter->label = *label;
    fa_monitor_leave(&counter->monitor);
    fa_signal_raise(&counter->changed);
}

void fa_counter_withdraw(fa_counter *counter)
{
    fa_monitor_enter(&counter->monitor);
    counter->sum = NULL;
    fa_monitor_leave(&counter->monitor);
    fa_signal_raise(&counter->changed);
    fa_monitor_enter(&counter->monitor);
    while (counter->borrowers > 0) {
        fa_monitor_wait(&counter->monitor);
    }
    fa_monitor_leave(&counter->monitor);
}

fa_state fa_offer_state(const fa_state *state)
{
    fa_state offer = *state;
    offer.models = offer.rounds = fa_path_of("%s/offer", state->root.text);
    return offer;
}

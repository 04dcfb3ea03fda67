#include "server/cluster/peer/export.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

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

bool fa_counter_admit(fa_counter *counter, const char *bearer, fa_error *err)
{
    if (!counter) {
        return fa_fail(err, FA_UNAUTHENTICATED,
                       "this call is for replicas, and this server is in no cluster");
    }
    fa_monitor_enter(&counter->monitor);
    size_t length = strlen(counter->secret);
    bool matches = strlen(bearer) == length && CRYPTO_memcmp(bearer, counter->secret, length) == 0;
    fa_monitor_leave(&counter->monitor);
    if (length == 0) {
        return fa_fail(err, FA_UNAVAILABLE, "this replica has yet to join its cluster's run");
    }
    return matches ||
           fa_fail(err, FA_UNAUTHENTICATED, "this call is for replicas, and it lacks the cluster's secret");
}

const fa_aggregate *fa_counter_borrow(fa_counter *counter, fa_sum_label *label)
{
    fa_monitor_enter(&counter->monitor);
    bool fits = counter->label.round == label->round && counter->label.discards == label->discards;
    const fa_aggregate *sum = fits ? counter->sum : NULL;
    if (sum) {
        *label = counter->label;
        counter->borrowers++;
    }
    fa_monitor_leave(&counter->monitor);
    return sum;
}

bool fa_counter_is_lending(fa_counter *counter)
{
    fa_monitor_enter(&counter->monitor);
    bool is_lending = counter->sum != NULL;
    fa_monitor_leave(&counter->monitor);
    return is_lending;
}

void fa_counter_give_back(fa_counter *counter)
{
    fa_monitor_enter(&counter->monitor);
    counter->borrowers--;
    fa_monitor_leave_changed(&counter->monitor);
}

fa_state fa_offer_state(const fa_state *state)
{
    fa_state offer = *state;
    offer.models = offer.rounds = fa_path_of("%s/offer", state->root.text);
    return offer;
}

#include "server/cluster/peer/export.h"

#include <stdio.h>

void fa_peer_export_init(fa_peer_export *export)
{
    *export = (fa_peer_export){0};
    fa_monitor_init(&export->monitor);
    fa_signal_init(&export->changed);
}

void fa_peer_export_set_secret(fa_peer_export *export, const char *secret)
{
    fa_monitor_enter(&export->monitor);
    snprintf(export->secret, sizeof export->secret, "%s", secret);
    fa_monitor_leave(&export->monitor);
}

void fa_peer_export_lend(fa_peer_export *export, const fa_aggregate *sum, const fa_sum_label *label)
{
    fa_monitor_enter(&export->monitor);
    export->sum = sum;
    export->label = *label;
    fa_monitor_leave(&export->monitor);
    fa_signal_raise(&export->changed);
}

void fa_peer_export_withdraw(fa_peer_export *export)
{
    fa_monitor_enter(&export->monitor);
    export->sum = NULL;
    fa_monitor_leave(&export->monitor);
    fa_signal_raise(&export->changed);
    fa_monitor_enter(&export->monitor);
    while (export->borrowers > 0) {
        fa_monitor_wait(&export->monitor);
    }
    fa_monitor_leave(&export->monitor);
}

const fa_aggregate *fa_peer_export_borrow(fa_peer_export *export, fa_sum_label *label)
{
    fa_monitor_enter(&export->monitor);
    bool fits = export->label.round == label->round && export->label.discards == label->discards;
    const fa_aggregate *sum = fits ? export->sum : NULL;
    if (sum) {
        *label = export->label;
        export->borrowers++;
    }
    fa_monitor_leave(&export->monitor);
    return sum;
}

bool fa_peer_export_is_lending(fa_peer_export *export)
{
    fa_monitor_enter(&export->monitor);
    bool is_lending = export->sum != NULL;
    fa_monitor_leave(&export->monitor);
    return is_lending;
}

void fa_peer_export_give_back(fa_peer_export *export)
{
    fa_monitor_enter(&export->monitor);
    export->borrowers--;
    fa_monitor_leave_changed(&export->monitor);
}

fa_state fa_offer_state(const fa_state *state)
{
    fa_state offer = *state;
    offer.models = offer.rounds = fa_path_of("%s/offer", state->root.text);
    return offer;
}

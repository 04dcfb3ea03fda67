/* What a private run's status and history say of its budget. */
#include "clients/c/client.h"

bool fa_status_privacy(const fa_status *status, fa_privacy *privacy)
{
    const Fedagg__V1__Status *wire = (const void *)((const fa_kept_status *)status)->kept.message;
    const Fedagg__V1__Privacy *spent = wire->privacy;
    *privacy = (fa_privacy){0};
    if (spent) {
        *privacy = (fa_privacy){.epsilon = spent->epsilon,
                                .budget = spent->budget,
                                .delta = spent->delta,
                                .noise = spent->noise,
                                .clip_norm = spent->clip_norm,
                                .charges = spent->charges,
                                .rounds_left = spent->rounds_left,
                                .redacted = wire->redacted};
    }
    return spent != NULL;
}

void fa_history_epsilons(const fa_history *history, double *epsilons)
{
    const fa_kept_history *kept = (const fa_kept_history *)history;
    for (size_t i = 0; i < kept->count; i++) {
        const Fedagg__V1__HistoryResponse *row = (const void *)kept->rows[i].message;
        if (row->row_case == FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND) {
            *epsilons++ = row->round->epsilon;
        }
    }
}

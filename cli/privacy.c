#include "cli/privacy.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void fa_print_privacy_status(const fa_status *status)
{
    fa_privacy privacy;
    if (!fa_status_privacy(status, &privacy)) {
        return;
    }
    printf("Privacy   epsilon %.4g of %g spent, at delta %g; the budget covers %" PRIu64 " more round%s\n",
           privacy.epsilon, privacy.budget, privacy.delta, privacy.rounds_left,
           privacy.rounds_left == 1 ? "" : "s");
    if (privacy.redacted) {
        puts("Hidden    names, weights, metrics and evaluations; an admin adds --token-file DIR/admin.token");
    }
}

bool fa_status_is_redacted(const fa_status *status)
{
    fa_privacy privacy;
    return fa_status_privacy(status, &privacy) && privacy.redacted;
}

bool fa_print_privacy_history(const fa_status *status, const fa_history *history, fa_error *err)
{
    fa_privacy privacy;
    if (!fa_status_privacy(status, &privacy)) {
        return true;
    }
    double *epsilons = calloc(history->round_count + 1, sizeof *epsilons);
    if (!epsilons) {
        return fa_fail_memory(err);
    }
    fa_history_epsilons(history, epsilons);
    if (history->round_count > 0) {
        printf("\n%5s  %7s  %s\n", "Round", "Updates", "Epsilon so far");
    }
    for (size_t i = 0; i < history->round_count; i++) {
        printf("%5" PRIu64 "  %7" PRIu64 "  %.4g\n", history->rounds[i]->round, history->rounds[i]->accepted,
               epsilons[i]);
    }
    free(epsilons);
    putchar('\n');
    fa_print_privacy_status(status);
    return true;
}

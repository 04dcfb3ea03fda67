/* A client's request as data, so that one cohort can decide what was asked of its copy. */
#include "server/round/cohort/cohort.h"

uint64_t fa_cohort_decide(fa_cohort *cohort, const fa_place_request *request, uint64_t now, fa_error *err)
{
    if (request->kind == FA_WANTS_TASK) {
        return fa_cohort_ask(cohort, request->client, request->stays, now);
    }
    if (request->kind == FA_BRINGS_UPDATE) {
        return !fa_cohort_admit(cohort, request->client, now, err);
    }
    fa_cohort_refuse(cohort, request->client, now);
    return 0;
}

bool fa_cohort_may_change(const fa_cohort *cohort, const fa_place_request *request)
{
    const fa_candidate *candidate = fa_places_find(&cohort->table, request->client);
    fa_place place = candidate ? candidate->place : FA_PLACE_NONE;
    if (!cohort->open || request->kind == FA_FORFEITS_PLACE) {
        return cohort->open && fa_place_is_timed(place);
    }
    if (fa_place_is_taken(place)) {
        return place < (request->kind == FA_WANTS_TASK ? FA_PLACE_TRAINING : FA_PLACE_SENDING);
    }
    return candidate || (cohort->kind != FA_COHORT_NAMED && !fa_cohort_is_unlisted(cohort, request->client));
}

bool fa_cohort_lets_count(const fa_cohort *cohort, const char *name)
{
    const fa_candidate *candidate = fa_places_find(&cohort->table, name);
    return !cohort->open || (candidate && fa_place_is_taken(candidate->place));
}

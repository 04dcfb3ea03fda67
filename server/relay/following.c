/* A relay's standing: run.standing, and what it means for the round at hand. With it, a relay that starts
 * while its parent is away goes on collecting its round. */
#include "server/relay/following.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    STANDING_FORMAT = 1
};

static fa_path path_of(const fa_run *run)
{
    return fa_path_of("%s/run.standing", run->host->state.root.text);
}

static bool is_over(const fa_standing *standing, uint64_t version)
{
    return (standing->finished || standing->rounds > 0) && version >= standing->rounds;
}

static void set_length(fa_run *run, const fa_standing *standing)
{
    bool over = is_over(standing, run->round.version);
    fa_coordinator_step(run, (fa_event){FA_EVENT_SET_LENGTH, .rounds = standing->rounds, .is_over = over},
                        NULL);
}

static bool read_terms(const fa_standing *standing, fa_release *terms, fa_error *err)
{
    *terms = (fa_release){.is_standing = true};
    return !standing->task || fa_release_read(terms, standing->task, err) ||
           fa_fail_within(err, "its task for round %" PRIu64, standing->task->round);
}

static fa_standing *load_standing(const fa_run *run, fa_error *err)
{
    static const fa_standing none = FEDAGG__STORE__STANDING__INIT;
    fa_path path = path_of(run);
    fa_standing *standing = fa_record_load(&path, run->host->state.salt, none.base.descriptor, err);
    if (!standing && err->code == FA_NOT_FOUND) {
        return fa_record_copy(&none.base, err);
    }
    if (standing && standing->format > STANDING_FORMAT) {
        fa_fail(err, FA_UNSUPPORTED, "%s is in format %" PRIu32 ", from a newer fedagg", path.text,
                standing->format);
        fedagg__store__standing__free_unpacked(standing, NULL);
        return NULL;
    }
    return standing;
}

bool fa_following_load(fa_run *run, fa_error *err)
{
    fa_following *following = run->following = calloc(1, sizeof *following);
    if (!following) {
        return fa_fail_memory(err);
    }
    const fa_standing *standing = following->standing = load_standing(run, err);
    if (!standing || !read_terms(standing, &following->terms, err)) {
        return false;
    }
    set_length(run, standing);
    return true;
}

void fa_following_recover(fa_run *run)
{
    if (run->following->standing->sealed_round == run->round.version + 1) {
        fa_coordinator_step(run, (fa_event){FA_EVENT_SET_ENDING, .ending = FA_ENDING_EARLY}, NULL);
    }
}

void fa_following_free(fa_following *following)
{
    if (following) {
        fedagg__store__standing__free_unpacked(following->standing, NULL);
        fa_release_clear(&following->terms);
        free(following);
    }
}

/* A later round's task means that the parent has published this one, which is then not worth opening. */
bool fa_following_lacks_task(const fa_run *run)
{
    const fa_standing *standing = run->following ? run->following->standing : NULL;
    return standing && (!standing->task || standing->task->round != run->round.version + 1);
}

const fa_release *fa_following_terms(const fa_run *run)
{
    return run->following->terms.terms ? &run->following->terms : NULL;
}

bool fa_following_allows(const Fedagg__V1__ControlRequest *request, fa_error *err)
{
    if (request->order_case == FEDAGG__V1__CONTROL_REQUEST__ORDER_ROLL_BACK) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "this is a relay, whose versions are its parent's: roll back at the root");
    }
    const Fedagg__V1__Adjustment *change =
        request->order_case == FEDAGG__V1__CONTROL_REQUEST__ORDER_ADJUST ? request->adjust : NULL;
    return !change ||
           (change->length_case != FEDAGG__V1__ADJUSTMENT__LENGTH_ROUNDS &&
            change->n_set + change->n_unset == 0) ||
           fa_fail(
               err, FA_UNSUPPORTED,
               "this is a relay, whose --rounds and --set values are its parent's: change them at the root");
}

/* With the lock. Returns whether that could be done. */
static bool put_in_force(fa_run *run)
{
    const fa_round *round = &run->round;
    const fa_standing *standing = run->following->standing;
    if (is_over(standing, round->version) != (round->state == FA_ROUND_FINISHED)) {
        return false;
    }
    set_length(run, standing);
    if (fa_admission_awaits_release(run) && !fa_following_lacks_task(run)) {
        fa_admission_open(run, &(fa_release){0}, NULL); /* only names can make it fail */
    }
    return true;
}

/* Gives the run `next`'s standing and terms, and `next` those that the run had. */
static bool exchange(fa_run *run, fa_following *next)
{
    pthread_mutex_lock(&run->lock);
    fa_following last = {run->following->standing, run->following->terms};
    run->following->standing = next->standing;
    run->following->terms = next->terms;
    bool is_in_force = put_in_force(run);
    pthread_mutex_unlock(&run->lock);
    *next = last;
    fa_host_announce(run->host);
    return is_in_force;
}

/* On a full disk, a relay must still learn that its parent has stopped, since it then erases its round. */
static bool save_standing(const fa_run *run, const fa_standing *standing, fa_error *err)
{
    fa_path path = path_of(run);
    if (!standing->finished) {
        return fa_record_save(&path, run->host->state.salt, &standing->base, err);
    }
    fa_reserve_borrow(&run->host->reserve);
    bool ok = fa_record_save(&path, run->host->state.salt, &standing->base, err);
    fa_reserve_return(&run->host->reserve);
    return ok;
}

bool fa_following_revise(fa_run *run, const fa_standing *standing, bool *is_outdated, fa_error *err)
{
    fa_standing stored = *standing;
    stored.format = STANDING_FORMAT;
    fa_following next = {fa_record_copy(&stored.base, err)};
    bool ok =
        next.standing && read_terms(next.standing, &next.terms, err) && save_standing(run, &stored, err);
    *is_outdated = ok && !exchange(run, &next);
    fedagg__store__standing__free_unpacked(next.standing, NULL);
    fa_release_clear(&next.terms);
    return ok;
}

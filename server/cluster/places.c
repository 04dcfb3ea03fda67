/* Makes the run's copy of the cohort, and the round's release, agree with etcd. */
#include "core/clock.h"
#include "server/cluster/internal.h"

/* A key that does not exist gives a message with nothing set. */
static void *read_key(const fa_cluster *self, const char *key, const ProtobufCMessageDescriptor *type,
                      fa_error *err)
{
    const fa_etcd_item *item = fa_mirror_find(self->mirror, key);
    return fa_item_unpack(item ? item : &(fa_etcd_item){key}, type, err);
}

static bool copy_place(fa_cohort *copy, const fa_etcd_item *item, const char *client, fa_error *err)
{
    Fedagg__Cluster__Place *stored = fa_item_unpack(item, &fedagg__cluster__place__descriptor, err);
    bool ok = stored && (fa_place_is_stored(stored->place) || fa_key_fail_foreign(item->key, err)) &&
              fa_cohort_restore(copy, client, stored->place, fa_now(), err);
    fedagg__cluster__place__free_unpacked(stored, NULL);
    return ok;
}

static bool copy_places(const fa_cluster *self, fa_cohort *copy, fa_error *err)
{
    for (const fa_etcd_item *item = fa_mirror_since(self->mirror, (int64_t)copy->copied_to); item;
         item = fa_mirror_next(item)) {
        const char *client = fa_item_name_in(item, FA_KEY_PLACES);
        if (client && !copy_place(copy, item, client, err)) {
            return false;
        }
    }
    return true;
}

static bool reopen(fa_cluster *self, fa_error *err)
{
    Fedagg__V1__ReleaseRequest *terms =
        read_key(self, FA_KEY_RELEASE, &fedagg__v1__release_request__descriptor, err);
    bool ok = terms && fa_run_reopen_cohort(self->run, terms->round > 0 ? terms : NULL, err);
    fedagg__v1__release_request__free_unpacked(terms, NULL);
    return ok;
}

bool fa_places_follow(fa_cluster *self, bool afresh, fa_error *err)
{
    fa_cohort *copy = fa_run_cohort(self->run);
    int64_t copied_to = (int64_t)copy->copied_to;
    int64_t vacated_at = fa_cluster_revision_of(self, FA_KEY_VACANCIES);
    bool is_released = fa_cluster_revision_of(self, FA_KEY_RELEASE) > copied_to;
    Fedagg__Cluster__Vacancies *lost =
        read_key(self, FA_KEY_VACANCIES, &fedagg__cluster__vacancies__descriptor, err);
    if (!lost) {
        return false;
    }
    /* Past the limit, the key of a lost place is deleted, and a mirror does not list deletions. */
    afresh |= copied_to == 0 || is_released ||
              (vacated_at > copied_to && lost->refused + lost->abandoned > FA_REMEMBERED_LOST_PLACES);
    if (afresh) {
        fa_run_forget_cohort(self->run);
    }
    bool ok = copy_places(self, copy, err);
    if (afresh || copy->open) { /* a cohort that has closed counts its last places as abandoned */
        fa_cohort_restore_losses(copy, lost->refused, lost->abandoned);
    }
    fedagg__cluster__vacancies__free_unpacked(lost, NULL);
    ok = ok && (!afresh || reopen(self, err));
    copy->copied_to = (uint64_t)self->view.revision;
    if (vacated_at > copied_to || is_released) {
        fa_place_requests_note_vacancy(self, vacated_at);
        fa_slot_announce(self->slot);
    }
    return ok;
}

#include "server/cluster/view.h"

#include <inttypes.h>
#include <string.h>

fa_digest fa_version_identity(const Fedagg__Cluster__Version *version)
{
    const fa_digest files[] = {fa_digest_from_bytes(version->model_file),
                               fa_digest_from_bytes(version->optimizer_file),
                               fa_digest_from_bytes(version->ledger_file)};
    return fa_digest_of(files, sizeof files);
}

/* ---- Reading */

void *fa_item_unpack(const fa_etcd_item *item, const ProtobufCMessageDescriptor *type, fa_error *err)
{
    ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, item->size, item->value);
    if (!message) {
        fa_key_fail_foreign(item->key, err);
    }
    return message;
}

const char *fa_item_name_in(const fa_etcd_item *item, const char *folder)
{
    return strncmp(item->key, folder, strlen(folder)) == 0 ? item->key + strlen(folder) : NULL;
}

bool fa_version_is_sound(const Fedagg__Cluster__Version *version)
{
    return version && (version->number == 0 || (version->record && version->record->summary &&
                                                version->record->summary->round == version->number));
}

static bool is_sound(const Fedagg__Cluster__Round *round)
{
    bool ok = round->rules && (!round->rollback || round->sealed) && fa_version_is_sound(round->newest) &&
              (!round->offer ||
               (fa_version_is_sound(round->offer) && round->offer->number == round->newest->number + 1));
    for (size_t i = 0; i < round->n_discards; i++) {
        ok = ok && round->discards[i]->summary;
    }
    return ok;
}

static int64_t times_put(const fa_mirror *mirror, const char *key)
{
    const fa_etcd_item *item = fa_mirror_find(mirror, key);
    return item ? item->version : 0;
}

static bool read_run(fa_view *view, const fa_mirror *mirror, fa_error *err)
{
    const fa_etcd_item *run = fa_mirror_find(mirror, FA_KEY_RUN);
    const fa_etcd_item *round = fa_mirror_find(mirror, FA_KEY_ROUND);
    if (!run || !round) {
        return (!run && !round) || fa_key_fail_foreign(run ? FA_KEY_ROUND : FA_KEY_RUN, err);
    }
    view->run = fa_item_unpack(run, &fedagg__cluster__run__descriptor, err);
    if (!view->run) {
        return false;
    }
    if (view->run->format > FA_CLUSTER_FORMAT) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "the cluster's keys in etcd are in format %" PRIu32
                       ", from a newer fedagg; this one reads formats up to %d",
                       view->run->format, FA_CLUSTER_FORMAT);
    }
    view->round = fa_item_unpack(round, &fedagg__cluster__round__descriptor, err);
    view->round_revision = round->modified;
    view->tally_version = times_put(mirror, FA_KEY_TALLY);
    view->report_tally_version = times_put(mirror, FA_KEY_REPORT_TALLY);
    view->conclusions = times_put(mirror, FA_KEY_CONCLUDED);
    const fa_etcd_item *controls = fa_mirror_find(mirror, FA_KEY_CONTROLS);
    view->controls = fa_item_unpack(controls ? controls : &(fa_etcd_item){FA_KEY_CONTROLS},
                                    &fedagg__store__controls__descriptor, err);
    return view->round && view->controls && (is_sound(view->round) || fa_key_fail_foreign(FA_KEY_ROUND, err));
}

static bool read_replicas(fa_view *view, const fa_mirror *mirror, fa_error *err)
{
    for (const fa_etcd_item *item = fa_mirror_first_in(mirror, FA_KEY_MEMBERS);
         item && view->replica_count < FA_MAX_REPLICAS; item = fa_mirror_next_in(item)) {
        fa_replica replica = {.revision = item->modified, .lease = item->lease};
        snprintf(replica.id.text, sizeof replica.id.text, "%.32s", item->key + strlen(FA_KEY_MEMBERS));
        const fa_etcd_item *staged = fa_mirror_find(mirror, fa_key_in(FA_KEY_HOLDS, replica.id.text).text);
        replica.staged_at = staged && staged->modified >= view->round_revision ? staged->modified : 0;
        replica.member = fa_item_unpack(item, &fedagg__cluster__member__descriptor, err);
        if (!replica.member) {
            return false;
        }
        view->replicas[view->replica_count++] = replica;
    }
    const fa_etcd_item *leader = fa_mirror_find(mirror, FA_KEY_LEADER);
    view->leader_revision = leader ? leader->modified : 0;
    view->leader_lease = leader ? leader->lease : 0;
    return true;
}

bool fa_view_refresh(fa_view *view, const fa_mirror *mirror, fa_error *err)
{
    if (view->revision == fa_mirror_revision(mirror)) {
        return true;
    }
    fa_view_clear(view);
    if (!read_run(view, mirror, err) || !read_replicas(view, mirror, err)) {
        fa_view_clear(view);
        return false;
    }
    view->revision = fa_mirror_revision(mirror);
    return true;
}

void fa_view_clear(fa_view *view)
{
    fedagg__cluster__run__free_unpacked(view->run, NULL);
    fedagg__cluster__round__free_unpacked(view->round, NULL);
    fa_controls_free(view->controls);
    for (size_t i = 0; i < view->replica_count; i++) {
        fedagg__cluster__member__free_unpacked(view->replicas[i].member, NULL);
    }
    *view = (fa_view){0};
}

/* ---- Questions */

const fa_replica *fa_view_replica(const fa_view *view, const char *id)
{
    for (size_t i = 0; i < view->replica_count; i++) {
        if (strcmp(view->replicas[i].id.text, id) == 0) {
            return &view->replicas[i];
        }
    }
    return NULL;
}

size_t fa_view_staged_count(const fa_view *view)
{
    size_t count = 0;
    for (size_t i = 0; i < view->replica_count; i++) {
        count += view->replicas[i].staged_at != 0;
    }
    return count;
}

uint64_t fa_view_reopenings(const fa_view *view)
{
    return view->round->n_discards + view->round->rollback_changes;
}

uint32_t fa_view_generation(const fa_view *view, const char *id)
{
    uint32_t count = 0;
    for (size_t i = 0; i < view->round->n_discards; i++) {
        count += strcmp(view->round->discards[i]->replica, id) == 0;
    }
    return count;
}

#include "server/run/activity.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/map.h"
#include "core/text.h"
#include "server/base/cost/meter.h"

enum {
    COPIED_AT_ONCE = 256, /* clients, so that a reader holds up a push for microseconds at most */
    /* For each client: the map's slots while it grows, and a reader's rows and sorted norms. */
    INDEX_BYTES = 192,
};

const char *const fa_activity_phases[FA_ACTIVITY_PHASES] = {"Admit", "Queue",  "Receive",
                                                            "Check", "Commit", "Fold"};

typedef struct place {
    fa_activity_client client;
    TAILQ_ENTRY(place) link;
} place;

/* Its pages are touched only as clients come. */
struct fa_activity {
    pthread_mutex_t lock;
    fa_map by_name;
    TAILQ_HEAD(, place) by_age;
    fa_activity_events events;
    size_t count;
    place places[FA_ACTIVITY_CLIENTS];
};

fa_activity *fa_activity_create(fa_error *err)
{
    fa_activity *activity = calloc(1, sizeof *activity);
    if (!activity) {
        fa_fail_memory(err);
        return NULL;
    }
    pthread_mutex_init(&activity->lock, NULL);
    TAILQ_INIT(&activity->by_age);
    activity->events.began = fa_now();
    return activity;
}

void fa_activity_free(fa_activity *activity)
{
    if (activity) {
        fa_map_clear(&activity->by_name);
        pthread_mutex_destroy(&activity->lock);
        free(activity);
    }
}

uint64_t fa_activity_bytes(void)
{
    return sizeof(fa_activity) + sizeof(fa_activity_copy) +
           FA_ACTIVITY_CLIENTS * (sizeof(fa_activity_client) + INDEX_BYTES);
}

/* ---- Updates */

static place *find(const fa_activity *activity, const char *name)
{
    const fa_map_slot *slot = fa_map_find(&activity->by_name, name);
    return slot ? slot->pointer : NULL;
}

/* Gives NULL if there is no memory. The place is in no list. */
static place *make_place(fa_activity *activity, const char *name)
{
    bool is_full = activity->count == FA_ACTIVITY_CLIENTS;
    place *chosen = is_full ? TAILQ_FIRST(&activity->by_age) : &activity->places[activity->count];
    fa_error ignored;
    fa_map_slot *slot = fa_map_add(&activity->by_name, name, &ignored);
    if (!slot) {
        return NULL;
    }
    if (is_full) {
        fa_map_remove(&activity->by_name, chosen->client.name);
        TAILQ_REMOVE(&activity->by_age, chosen, link);
        activity->events.forgotten++;
        slot = fa_map_find(&activity->by_name, name);
    } else {
        activity->count++;
    }
    chosen->client = (fa_activity_client){0};
    memcpy(chosen->client.name, name, strnlen(name, FA_MAX_CLIENT_NAME));
    *slot = (fa_map_slot){.key = chosen->client.name, .pointer = chosen};
    return chosen;
}

static fa_activity_client *bring_forward(fa_activity *activity, const char *name)
{
    place *chosen = find(activity, name);
    if (chosen) {
        TAILQ_REMOVE(&activity->by_age, chosen, link);
    } else {
        chosen = make_place(activity, name);
    }
    if (!chosen) {
        return NULL;
    }
    TAILQ_INSERT_TAIL(&activity->by_age, chosen, link);
    return &chosen->client;
}

static void count_traffic(fa_activity_events *events, uint64_t now, uint64_t bytes)
{
    uint64_t second = (now - events->began) / FA_SECOND;
    fa_activity_tick *tick = &events->ticks[second % FA_ACTIVITY_SECONDS];
    if (tick->second != second) {
        *tick = (fa_activity_tick){.second = second};
    }
    tick->bytes += bytes;
    tick->updates++;
}

static uint64_t round_of(const fa_update_meta *meta)
{
    return meta->round + meta->staleness;
}

/* With the lock. Gives NULL if there is no memory. */
static fa_activity_client *note_update(fa_activity *activity, const fa_update_meta *meta, uint64_t now)
{
    count_traffic(&activity->events, now, meta->payload_bytes);
    fa_activity_client *client = bring_forward(activity, meta->client);
    if (client) {
        client->at = now;
        client->weight = meta->weight;
        client->received = meta->payload_bytes;
        client->written = 0;
        memset(client->seconds, 0, sizeof client->seconds);
        memmove(client->norms + 1, client->norms, sizeof client->norms - sizeof *client->norms);
        client->norms[0] = (fa_activity_norm){round_of(meta), NAN};
    }
    return client;
}

void fa_activity_note_meta(fa_activity *activity, const fa_update_meta *meta)
{
    if (!activity) {
        return;
    }
    pthread_mutex_lock(&activity->lock);
    const place *known = find(activity, meta->client);
    if (!known || known->client.norms[0].round != round_of(meta)) {
        note_update(activity, meta, fa_now());
    }
    pthread_mutex_unlock(&activity->lock);
}

void fa_activity_note_receipt(fa_activity *activity, const fa_update_meta *meta, const fa_request *request)
{
    if (!activity) {
        return;
    }
    uint64_t now = fa_now();
    float seconds[FA_ACTIVITY_PHASES] = {0};
    for (size_t i = 0; i < FA_ACTIVITY_CALL_PHASES; i++) {
        seconds[i] = (float)fa_seconds(fa_request_time_in(request, fa_activity_phases[i], now));
    }
    pthread_mutex_lock(&activity->lock);
    fa_activity_client *client = note_update(activity, meta, now);
    if (client) {
        client->received = fa_request_bytes(request, FA_BYTES_IN);
        client->written = fa_request_bytes(request, FA_BYTES_DISK_WRITTEN);
        memcpy(client->seconds, seconds, sizeof seconds);
    }
    pthread_mutex_unlock(&activity->lock);
}

/* The client may have sent its next update by now. */
static void note_folded(fa_activity_client *client, const fa_staged_update *update, double seconds)
{
    for (size_t i = 0; i < FA_ACTIVITY_ROUNDS; i++) {
        if (client->norms[i].round == round_of(&update->meta)) {
            client->norms[i].norm = update->meta.weight > 0 ? update->norm : NAN;
            client->seconds[FA_ACTIVITY_CALL_PHASES] = i == 0 ? (float)seconds : 0;
            return;
        }
    }
}

void fa_activity_note_fold(fa_activity *activity, fa_staged_update *const *batch, size_t count,
                           uint64_t duration)
{
    if (!activity) {
        return;
    }
    double elements = 0;
    for (size_t k = 0; k < count; k++) {
        elements += (double)batch[k]->elements;
    }
    pthread_mutex_lock(&activity->lock);
    for (size_t k = 0; k < count; k++) {
        place *known = find(activity, batch[k]->meta.client);
        if (known) {
            double share = (double)batch[k]->elements / fmax(elements, 1);
            note_folded(&known->client, batch[k], fa_seconds(duration) * share);
        }
    }
    pthread_mutex_unlock(&activity->lock);
}

/* ---- Refusals */

/* A client that keeps trying takes one line, and so does not push the others' off. */
static fa_activity_refusal *line_for(fa_activity_events *events, const fa_activity_refusal *news)
{
    fa_activity_refusal *oldest = events->refusals;
    for (fa_activity_refusal *line = oldest; line < events->refusals + FA_ACTIVITY_REFUSALS; line++) {
        if (line->why.code == news->why.code && strcmp(line->client, news->client) == 0) {
            return line;
        }
        oldest = line->at < oldest->at ? line : oldest;
    }
    oldest->count = 0;
    return oldest;
}

void fa_activity_note_refusal(fa_activity *activity, const char *client, const fa_error *why)
{
    if (!activity) {
        return;
    }
    fa_activity_refusal news = {.why = *why, .at = fa_now()};
    memcpy(news.client, client, strnlen(client, FA_MAX_CLIENT_NAME));
    fa_text_scrub(news.client);

    pthread_mutex_lock(&activity->lock);
    fa_activity_refusal *line = line_for(&activity->events, &news);
    news.count = line->count + 1;
    *line = news;
    activity->events.refused[why->code]++;
    pthread_mutex_unlock(&activity->lock);
}

/* ---- Reading */

fa_activity_copy *fa_activity_read(fa_activity *activity, fa_error *err)
{
    pthread_mutex_lock(&activity->lock);
    size_t count = activity->count;
    pthread_mutex_unlock(&activity->lock);
    fa_activity_copy *copy = malloc(sizeof *copy + count * sizeof *copy->clients);
    if (!copy) {
        fa_fail_memory(err);
        return NULL;
    }
    copy->count = count;
    for (size_t first = 0; first < count; first += COPIED_AT_ONCE) {
        pthread_mutex_lock(&activity->lock);
        for (size_t i = first; i < fa_min(first + COPIED_AT_ONCE, count); i++) {
            copy->clients[i] = activity->places[i].client;
        }
        pthread_mutex_unlock(&activity->lock);
    }
    pthread_mutex_lock(&activity->lock);
    copy->events = activity->events;
    pthread_mutex_unlock(&activity->lock);
    copy->taken = fa_now();
    return copy;
}

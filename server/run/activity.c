#include "server/run/activity.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/map.h"
#include "core/text.h"
#include "server/base/cost/reading.h"

enum {
    COPIED_AT_ONCE = 256, /* clients, so that a reader holds up a push for microseconds at most */
    /* For each client: the map's slots while it grows, and a reader's rows and sorted norms. */
    INDEX_BYTES = 192,
};

const char *const fa_board_phases[FA_BOARD_PHASES] = {"Admit", "Queue", "Receive", "Check", "Commit", "Fold"};

typedef struct place {
    fa_board_client client;
    TAILQ_ENTRY(place) link;
} place;

/* Its pages are touched only as clients come. */
struct fa_board {
    pthread_mutex_t lock;
    fa_map by_name;
    TAILQ_HEAD(, place) by_age;
    fa_board_events events;
    size_t count;
    place places[FA_BOARD_CLIENTS];
};

fa_board *fa_board_create(fa_error *err)
{
    fa_board *board = calloc(1, sizeof *board);
    if (!board) {
        fa_fail_memory(err);
        return NULL;
    }
    pthread_mutex_init(&board->lock, NULL);
    TAILQ_INIT(&board->by_age);
    board->events.began = fa_now();
    return board;
}

void fa_board_free(fa_board *board)
{
    if (board) {
        fa_map_clear(&board->by_name);
        pthread_mutex_destroy(&board->lock);
        free(board);
    }
}

uint64_t fa_board_bytes(void)
{
    return sizeof(fa_board) + sizeof(fa_board_copy) +
           FA_BOARD_CLIENTS * (sizeof(fa_board_client) + INDEX_BYTES);
}

/* ---- Updates */

static place *find(const fa_board *board, const char *name)
{
    const fa_map_slot *slot = fa_map_find(&board->by_name, name);
    return slot ? slot->pointer : NULL;
}

/* Gives NULL if there is no memory. The place is in no list. */
static place *make_place(fa_board *board, const char *name)
{
    bool is_full = board->count == FA_BOARD_CLIENTS;
    place *chosen = is_full ? TAILQ_FIRST(&board->by_age) : &board->places[board->count];
    fa_error ignored;
    fa_map_slot *slot = fa_map_add(&board->by_name, name, &ignored);
    if (!slot) {
        return NULL;
    }
    if (is_full) {
        fa_map_remove(&board->by_name, chosen->client.name);
        TAILQ_REMOVE(&board->by_age, chosen, link);
        board->events.forgotten++;
        slot = fa_map_find(&board->by_name, name);
    } else {
        board->count++;
    }
    chosen->client = (fa_board_client){0};
    memcpy(chosen->client.name, name, strnlen(name, FA_MAX_CLIENT_NAME));
    *slot = (fa_map_slot){.key = chosen->client.name, .pointer = chosen};
    return chosen;
}

static fa_board_client *bring_forward(fa_board *board, const char *name)
{
    place *chosen = find(board, name);
    if (chosen) {
        TAILQ_REMOVE(&board->by_age, chosen, link);
    } else {
        chosen = make_place(board, name);
    }
    if (!chosen) {
        return NULL;
    }
    TAILQ_INSERT_TAIL(&board->by_age, chosen, link);
    return &chosen->client;
}

static void count_traffic(fa_board_events *events, uint64_t now, uint64_t bytes)
{
    uint64_t second = (now - events->began) / FA_SECOND;
    fa_board_tick *tick = &events->ticks[second % FA_BOARD_SECONDS];
    if (tick->second != second) {
        *tick = (fa_board_tick){.second = second};
    }
    tick->bytes += bytes;
    tick->updates++;
}

static uint64_t round_of(const fa_claim *claim)
{
    return claim->round + claim->staleness;
}

/* With the lock. Gives NULL if there is no memory. */
static fa_board_client *note_update(fa_board *board, const fa_claim *claim, uint64_t now)
{
    count_traffic(&board->events, now, claim->payload_bytes);
    fa_board_client *client = bring_forward(board, claim->client);
    if (client) {
        client->at = now;
        client->weight = claim->weight;
        client->received = claim->payload_bytes;
        client->written = 0;
        memset(client->seconds, 0, sizeof client->seconds);
        memmove(client->norms + 1, client->norms, sizeof client->norms - sizeof *client->norms);
        client->norms[0] = (fa_board_norm){round_of(claim), NAN};
    }
    return client;
}

void fa_board_note_claim(fa_board *board, const fa_claim *claim)
{
    if (!board) {
        return;
    }
    pthread_mutex_lock(&board->lock);
    const place *known = find(board, claim->client);
    if (!known || known->client.norms[0].round != round_of(claim)) {
        note_update(board, claim, fa_now());
    }
    pthread_mutex_unlock(&board->lock);
}

void fa_board_note_receipt(fa_board *board, const fa_claim *claim, const fa_request *request)
{
    if (!board) {
        return;
    }
    uint64_t now = fa_now();
    float seconds[FA_BOARD_PHASES] = {0};
    for (size_t i = 0; i < FA_BOARD_CALL_PHASES; i++) {
        seconds[i] = (float)fa_seconds(fa_request_time_in(request, fa_board_phases[i], now));
    }
    pthread_mutex_lock(&board->lock);
    fa_board_client *client = note_update(board, claim, now);
    if (client) {
        client->received = fa_request_bytes(request, FA_BYTES_IN);
        client->written = fa_request_bytes(request, FA_BYTES_DISK_WRITTEN);
        memcpy(client->seconds, seconds, sizeof seconds);
    }
    pthread_mutex_unlock(&board->lock);
}

/* The client may have sent its next update by now. */
static void note_folded(fa_board_client *client, const fa_update *update, double seconds)
{
    for (size_t i = 0; i < FA_BOARD_ROUNDS; i++) {
        if (client->norms[i].round == round_of(&update->claim)) {
            client->norms[i].norm = update->claim.weight > 0 ? update->norm : NAN;
            client->seconds[FA_BOARD_CALL_PHASES] = i == 0 ? (float)seconds : 0;
            return;
        }
    }
}

void fa_board_note_fold(fa_board *board, fa_update *const *batch, size_t count, uint64_t duration)
{
    if (!board) {
        return;
    }
    double elements = 0;
    for (size_t k = 0; k < count; k++) {
        elements += (double)batch[k]->elements;
    }
    pthread_mutex_lock(&board->lock);
    for (size_t k = 0; k < count; k++) {
        place *known = find(board, batch[k]->claim.client);
        if (known) {
            double share = (double)batch[k]->elements / fmax(elements, 1);
            note_folded(&known->client, batch[k], fa_seconds(duration) * share);
        }
    }
    pthread_mutex_unlock(&board->lock);
}

/* ---- Refusals */

/* A client that keeps trying takes one line, and so does not push the others' off. */
static fa_board_refusal *line_for(fa_board_events *events, const fa_board_refusal *news)
{
    fa_board_refusal *oldest = events->refusals;
    for (fa_board_refusal *line = oldest; line < events->refusals + FA_BOARD_REFUSALS; line++) {
        if (line->why.code == news->why.code && strcmp(line->client, news->client) == 0) {
            return line;
        }
        oldest = line->at < oldest->at ? line : oldest;
    }
    oldest->count = 0;
    return oldest;
}

void fa_board_note_refusal(fa_board *board, const char *client, const fa_error *why)
{
    if (!board) {
        return;
    }
    fa_board_refusal news = {.why = *why, .at = fa_now()};
    memcpy(news.client, client, strnlen(client, FA_MAX_CLIENT_NAME));
    fa_text_scrub(news.client);

    pthread_mutex_lock(&board->lock);
    fa_board_refusal *line = line_for(&board->events, &news);
    news.count = line->count + 1;
    *line = news;
    board->events.refused[why->code]++;
    pthread_mutex_unlock(&board->lock);
}

/* ---- Reading */

fa_board_copy *fa_board_read(fa_board *board, fa_error *err)
{
    pthread_mutex_lock(&board->lock);
    size_t count = board->count;
    pthread_mutex_unlock(&board->lock);
    fa_board_copy *copy = malloc(sizeof *copy + count * sizeof *copy->clients);
    if (!copy) {
        fa_fail_memory(err);
        return NULL;
    }
    copy->count = count;
    for (size_t first = 0; first < count; first += COPIED_AT_ONCE) {
        pthread_mutex_lock(&board->lock);
        for (size_t i = first; i < fa_min(first + COPIED_AT_ONCE, count); i++) {
            copy->clients[i] = board->places[i].client;
        }
        pthread_mutex_unlock(&board->lock);
    }
    pthread_mutex_lock(&board->lock);
    copy->events = board->events;
    pthread_mutex_unlock(&board->lock);
    copy->taken = fa_now();
    return copy;
}

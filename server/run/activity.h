/* The board: what the page shows of recent updates and refusals. It is only in memory, has a fixed size, and
 * nothing in the run depends on it. A push takes its lock once, and a fold once for its batch.
 *
 * Any thread may call these. Those that add to it accept a NULL board, and cannot fail. */
#pragma once

#include "server/ingest/update.h"

enum {
    FA_BOARD_CLIENTS = 1 << 14, /* beyond that, the one that has been silent for longest makes way */
    FA_BOARD_ROUNDS = 6,        /* of each client's norms */
    FA_BOARD_REFUSALS = 50,
    FA_BOARD_SECONDS = 3600,
    FA_BOARD_CALL_PHASES = 5,
    FA_BOARD_PHASES = FA_BOARD_CALL_PHASES + 1, /* the fold comes after the receipt */
};

extern const char *const fa_board_phases[FA_BOARD_PHASES];

typedef struct {
    uint64_t round; /* that the update counted in; 0 in an unused place */
    double norm;    /* NaN if it has not been measured */
} fa_board_norm;

/* A client's latest update. */
typedef struct {
    char name[FA_MAX_CLIENT_NAME + 1];
    uint64_t at;
    double weight;
    uint64_t received, written; /* bytes */
    float seconds[FA_BOARD_PHASES];
    fa_board_norm norms[FA_BOARD_ROUNDS]; /* its own, then those of the client's earlier ones */
} fa_board_client;

typedef struct {
    char client[FA_MAX_CLIENT_NAME + 1];
    fa_error why;
    uint64_t at, count; /* of that client's refusals for this reason, the last and how many; 0 if unused */
} fa_board_refusal;

typedef struct {
    uint64_t second; /* since the board began */
    uint64_t bytes, updates;
} fa_board_tick;

/* All that is not kept by client. */
typedef struct {
    uint64_t began;
    uint64_t forgotten; /* clients that have made way */
    fa_board_refusal refusals[FA_BOARD_REFUSALS];
    uint64_t refused[FA_CODE_COUNT];
    fa_board_tick ticks[FA_BOARD_SECONDS]; /* a ring, by second */
} fa_board_events;

typedef struct {
    uint64_t taken;
    fa_board_events events;
    size_t count;
    fa_board_client clients[];
} fa_board_copy;

typedef struct fa_board fa_board;

fa_board *fa_board_create(fa_error *err);
void fa_board_free(fa_board *board); /* accepts NULL */
/* The most that a full one takes, with one reader. */
uint64_t fa_board_bytes(void);

/* `request` is the push's, as its receipt is sent. */
void fa_board_note_receipt(fa_board *board, const fa_claim *claim, const fa_request *request);
/* An update that another replica has taken. It is harmless to note one again. */
void fa_board_note_claim(fa_board *board, const fa_claim *claim);
/* After their receipts. They share the fold's `duration` by their elements. */
void fa_board_note_fold(fa_board *board, fa_update *const *batch, size_t count, uint64_t duration);
/* `client` may be any bytes. */
void fa_board_note_refusal(fa_board *board, const char *client, const fa_error *why);

/* The caller frees it. Each client in it is whole, but some may be a moment newer than others. */
fa_board_copy *fa_board_read(fa_board *board, fa_error *err);

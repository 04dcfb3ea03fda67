/* What the dashboard shows of recent updates and refusals. It is only in memory, has a fixed size, and
 * nothing in the run depends on it. A push takes its lock once, and a fold once for its batch.
 *
 * Any thread may call these. Those that add to it accept a NULL activity, and cannot fail. */
#pragma once

#include "server/ingest/update.h"

enum {
    FA_ACTIVITY_CLIENTS = 1 << 14, /* beyond that, the one that has been silent for longest makes way */
    FA_ACTIVITY_ROUNDS = 6,        /* of each client's norms */
    FA_ACTIVITY_REFUSALS = 50,
    FA_ACTIVITY_SECONDS = 3600,
    FA_ACTIVITY_CALL_PHASES = 5,
    FA_ACTIVITY_PHASES = FA_ACTIVITY_CALL_PHASES + 1, /* the fold comes after the receipt */
};

extern const char *const fa_activity_phases[FA_ACTIVITY_PHASES];

typedef struct {
    uint64_t round; /* that the update counted in; 0 in an unused place */
    double norm;    /* NaN if it has not been measured */
} fa_activity_norm;

/* A client's latest update. */
typedef struct {
    char name[FA_MAX_CLIENT_NAME + 1];
    uint64_t at;
    double weight;
    uint64_t received, written; /* bytes */
    float seconds[FA_ACTIVITY_PHASES];
    fa_activity_norm norms[FA_ACTIVITY_ROUNDS]; /* its own, then those of the client's earlier ones */
} fa_activity_client;

typedef struct {
    char client[FA_MAX_CLIENT_NAME + 1];
    fa_error why;
    uint64_t at, count; /* of that client's refusals for this reason, the last and how many; 0 if unused */
} fa_activity_refusal;

typedef struct {
    uint64_t second; /* since the daemon began to record */
    uint64_t bytes, updates;
} fa_activity_tick;

/* All that is not kept by client. */
typedef struct {
    uint64_t began;
    uint64_t forgotten; /* clients that have made way */
    fa_activity_refusal refusals[FA_ACTIVITY_REFUSALS];
    uint64_t refused[FA_CODE_COUNT];
    fa_activity_tick ticks[FA_ACTIVITY_SECONDS]; /* a ring, by second */
} fa_activity_events;

typedef struct {
    uint64_t taken;
    fa_activity_events events;
    size_t count;
    fa_activity_client clients[];
} fa_activity_copy;

typedef struct fa_activity fa_activity;

fa_activity *fa_activity_create(fa_error *err);
void fa_activity_free(fa_activity *activity); /* accepts NULL */
/* The most that a full one takes, with one reader. */
uint64_t fa_activity_bytes(void);

/* `request` is the push's, as its receipt is sent. */
void fa_activity_note_receipt(fa_activity *activity, const fa_update_meta *meta, const fa_request *request);
/* An update that another replica has taken. It is harmless to note one again. */
void fa_activity_note_meta(fa_activity *activity, const fa_update_meta *meta);
/* After their receipts. They share the fold's `duration` by their elements. */
void fa_activity_note_fold(fa_activity *activity, fa_staged_update *const *batch, size_t count,
                           uint64_t duration);
/* `client` may be any bytes. */
void fa_activity_note_refusal(fa_activity *activity, const char *client, const fa_error *why);

/* The caller frees it. Each client in it is whole, but some may be a moment newer than others. */
fa_activity_copy *fa_activity_read(fa_activity *activity, fa_error *err);

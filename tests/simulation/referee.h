/* The model that the store is held to: a table of who has counted in each round with what, and the versions
 * that must follow from it. */
#pragma once

#include "server/run/run.h"

enum {
    CLIENTS = 6,
    VARIANTS = 2, /* of a client's update for one round */
    ROUNDS = 8,
    UPDATES = ROUNDS * CLIENTS * VARIANTS,
    TENSORS = 2,
    BIAS_ELEMENTS = 3,
};

/* All of an update follows from these. */
typedef struct {
    uint64_t round, client, variant;
} update_id;

const char *update_client(update_id id);
double update_weight(update_id id);
bool update_is_delta(update_id id);
bool update_has_bias(update_id id); /* the second tensor */
float update_value(update_id id, size_t element);

typedef struct {
    enum {
        NOT_COUNTED,
        IN_DOUBT, /* nobody was promised either way, so the next start may decide */
        COUNTED,
    } state;
    bool durable;
    uint64_t position;
    fa_update_meta meta; /* once it has been offered */
} fate;

typedef struct {
    size_t elements; /* of the first tensor */
    uint64_t min_clients, clients_per_round;
    uint64_t max_staleness; /* a stale delta is divided by 1 + its staleness */
    uint64_t newest;
    float *versions[ROUNDS + 1];
    fate fates[ROUNDS + 1][CLIENTS][VARIANTS];
} referee;

void referee_clear(referee *self);

/* The answer to a precheck or an offer. */
void referee_check_answer(referee *self, update_id id, const fa_round_actions *answer, const fa_error *err);
void referee_note_offer(referee *self, update_id id, const fa_update_meta *meta);
void referee_note_doubt(referee *self, update_id id);
void referee_check_receipt(referee *self, update_id id, uint64_t position, bool durable);

/* The run has a version that it did not have before. */
void referee_check_published(referee *self, fa_run *run, const fa_state *state);
/* Every receipt still stands, nothing else counts, and no version has changed. */
void referee_check_start(referee *self, fa_run *run, const fa_state *state);

#include "referee.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "chance.h"
#include "core/checked.h"
#include "story.h"

#define ID "%s's update %" PRIu64 " for round %" PRIu64
#define ID_OF(id) update_client(id), (id).variant, (id).round

/* ---- Updates */

static uint64_t trait(update_id id, uint64_t which)
{
    return chance_next(&(chance){((id.round * CLIENTS + id.client) * VARIANTS + id.variant) * 8 + which}) >>
           8;
}

const char *update_client(update_id id)
{
    static const char *const names[CLIENTS] = {"a", "b", "c", "d", "e", "f"};
    return names[id.client];
}

double update_weight(update_id id)
{
    return (double)(trait(id, 0) % 8);
}

bool update_is_delta(update_id id)
{
    return trait(id, 1) % 3 == 0;
}

bool update_has_bias(update_id id)
{
    return trait(id, 2) % 3 > 0;
}

float update_value(update_id id, size_t element)
{
    return (float)(1 + id.variant +
                   2 * ((id.client * 131 + id.round * 17 + element * (id.client + 1)) % 997));
}

static update_id nth_update(size_t n)
{
    return (update_id){1 + n / VARIANTS / CLIENTS, n / VARIANTS % CLIENTS, n % VARIANTS};
}

static fate *fate_of(referee *self, update_id id)
{
    return &self->fates[id.round][id.client][id.variant];
}

/* Where it was last offered a place, or 0. */
static uint64_t placed_in(const fate *known)
{
    return known->meta.round + known->meta.staleness;
}

/* `ids` has room for UPDATES. Returns how many have counted in that round. */
static size_t list_round(referee *self, uint64_t round, update_id *ids)
{
    size_t count = 0;
    for (size_t n = 0; n < UPDATES; n++) {
        const fate *known = fate_of(self, nth_update(n));
        if (known->state == COUNTED && placed_in(known) == round) {
            ids[count++] = nth_update(n);
        }
    }
    return count;
}

static uint64_t count_round(referee *self, uint64_t round)
{
    update_id ids[UPDATES];
    return list_round(self, round, ids);
}

/* Whether its receipt must be repeatable, with the run at that version. */
static bool is_remembered(referee *self, update_id id, uint64_t newest)
{
    return self->max_staleness == 0
               ? id.round + FA_REMEMBERED_ROUNDS > newest + 1
               : id.round + self->max_staleness > newest || placed_in(fate_of(self, id)) >= newest;
}

static bool has_counted(referee *self, update_id id)
{
    return self->fates[id.round][id.client][0].state == COUNTED ||
           self->fates[id.round][id.client][1].state == COUNTED;
}

/* ---- Answers */

void referee_check_answer(referee *self, update_id id, const fa_round_actions *answer, const fa_error *err)
{
    const fate *known = fate_of(self, id);
    fa_round_verdict verdict = answer->verdict;
    uint64_t last_chance = fa_min(id.round + self->max_staleness, ROUNDS);
    if (verdict == FA_REPEAT) {
        EXPECT(known->state == COUNTED && known->position == answer->position &&
                   known->meta.staleness == answer->staleness,
               ID " gets a receipt that it never had", ID_OF(id));
    } else if (verdict == FA_COMPARE) {
        EXPECT(has_counted(self, id), ID " is compared with nothing", ID_OF(id));
    } else if (verdict != FA_REFUSE) {
        EXPECT(!has_counted(self, id) && last_chance > self->newest, ID " is let in", ID_OF(id));
    } else if (known->state == COUNTED) {
        EXPECT(!is_remembered(self, id, self->newest), ID " has a receipt, but: %s", ID_OF(id), err->message);
    } else {
        bool may_have_closed = count_round(self, last_chance) >= self->min_clients;
        EXPECT(has_counted(self, id) || may_have_closed || id.round > self->newest + 1 ||
                   err->code == FA_NO_MEMORY,
               ID " is refused: %s", ID_OF(id), err->message);
    }
}

void referee_note_offer(referee *self, update_id id, const fa_update_meta *meta)
{
    EXPECT(id.round + meta->staleness == self->newest + 1, ID " has the wrong staleness", ID_OF(id));
    fate_of(self, id)->meta = (fa_update_meta){.client = update_client(id),
                                               .round = id.round,
                                               .staleness = meta->staleness,
                                               .header_hash = meta->header_hash,
                                               .digest = meta->digest};
}

void referee_note_doubt(referee *self, update_id id)
{
    fate_of(self, id)->state = IN_DOUBT;
}

void referee_check_receipt(referee *self, update_id id, uint64_t position, bool durable)
{
    EXPECT(!has_counted(self, id), ID " counts its client twice", ID_OF(id));
    EXPECT(position == count_round(self, self->newest + 1) + 1, ID " has position %" PRIu64, ID_OF(id),
           position);
    fate *known = fate_of(self, id);
    *known = (fate){COUNTED, durable, position, known->meta};
}

/* ---- Versions */

static size_t version_bytes(const referee *self)
{
    return (self->elements + BIAS_ELEMENTS) * sizeof(float);
}

static float *read_version(const referee *self, const fa_state *state, uint64_t version)
{
    fa_error err;
    fa_model *model = fa_model_load(fa_model_path(state, version).text, &err);
    EXPECT(model, "%s", err.message);
    float *values = story_allocate(NULL, version_bytes(self));
    memcpy(values, fa_model_find(model, "weight")->values, self->elements * sizeof *values);
    memcpy(values + self->elements, fa_model_find(model, "bias")->values, BIAS_ELEMENTS * sizeof *values);
    fa_model_free(model);
    return values;
}

static double mean_of(const referee *self, uint64_t round, const update_id *ids, size_t count, size_t element)
{
    double base = self->versions[round - 1][element];
    double sum = 0;
    double weight = 0;
    for (size_t n = 0; n < count; n++) {
        update_id id = ids[n];
        if (element < self->elements || update_has_bias(id)) {
            double from = update_is_delta(id) ? 0 : self->versions[id.round - 1][element];
            double step = (update_value(id, element) - from) / (double)(1 + round - id.round);
            sum += update_weight(id) * (base + step);
            weight += update_weight(id);
        }
    }
    return weight > 0 ? sum / weight : base;
}

static void check_summary(void *count, const Fedagg__V1__Status *status)
{
    EXPECT(status->n_history == status->version &&
               status->history[status->n_history - 1]->accepted == *(uint64_t *)count,
           "the history is wrong about round %" PRIu64, status->version);
}

void referee_check_published(referee *self, fa_run *run, const fa_state *state)
{
    uint64_t round = ++self->newest;
    update_id ids[UPDATES];
    uint64_t count = list_round(self, round, ids);
    double cancelled = self->max_staleness > 0 ? 1e-10 : 0; /* stale steps can bring a mean close to 0 */
    EXPECT(count >= self->min_clients && count <= self->clients_per_round,
           "round %" PRIu64 " closed with %" PRIu64 " updates", round, count);
    fa_run_status(run, &(Fedagg__V1__Status)FEDAGG__V1__STATUS__INIT, check_summary, &count);
    const float *values = self->versions[round] = read_version(self, state, round);
    for (size_t i = 0; i < self->elements + BIAS_ELEMENTS; i++) {
        double mean = mean_of(self, round, ids, count, i);
        EXPECT(fabs(values[i] - mean) <= 0x1p-23 * fabs(mean) + cancelled,
               "version %" PRIu64 " has %g at %zu, for a mean of %g", round, values[i], i, mean);
    }
    for (size_t n = 0; n < UPDATES; n++) {
        fate *known = fate_of(self, nth_update(n));
        if (placed_in(known) == round) {
            known->state = known->state == COUNTED ? COUNTED : NOT_COUNTED;
            known->durable = true;
        }
    }
}

static void check_unchanged(referee *self, const fa_state *state, uint64_t version)
{
    float *values = read_version(self, state, version);
    if (!self->versions[version]) {
        self->versions[version] = values; /* the initial model */
        return;
    }
    EXPECT(memcmp((const char *)values, (const char *)self->versions[version], version_bytes(self)) == 0,
           "version %" PRIu64 " has changed", version);
    free(values);
}

/* ---- After a restart */

/* A repeated receipt is a receipt, and an update that is not there now must never turn up later. */
static void ask_again(referee *self, fa_run *run, update_id id)
{
    fate *known = fate_of(self, id);
    if (!known->meta.client) {
        return;
    }
    fa_error err;
    fa_round_actions answer = fa_run_precheck(run, &known->meta, true, NULL, &err);
    if (known->state == IN_DOUBT || (known->state == COUNTED && !known->durable)) {
        *known =
            (fate){answer.verdict == FA_REPEAT ? COUNTED : NOT_COUNTED, true, answer.position, known->meta};
    }
    EXPECT(known->state != COUNTED || (answer.verdict == FA_REPEAT && answer.position == known->position),
           ID " was acknowledged, and is lost", ID_OF(id));
    EXPECT(known->state == COUNTED || answer.verdict != FA_REPEAT, ID " was refused, and counts", ID_OF(id));
}

void referee_check_start(referee *self, fa_run *run, const fa_state *state)
{
    fa_run_summary progress = fa_run_summarize(run);
    EXPECT(progress.version == self->newest || progress.version == self->newest + 1,
           "version %" PRIu64 " was published, and the run is at %" PRIu64, self->newest, progress.version);
    for (uint64_t version = 0; version <= self->newest; version++) {
        if (version == progress.version || access(fa_model_path(state, version).text, F_OK) == 0) {
            check_unchanged(self, state, version);
        }
    }
    for (size_t n = 0; n < UPDATES; n++) {
        if (is_remembered(self, nth_update(n), progress.version)) {
            ask_again(self, run, nth_update(n));
        }
    }
    if (progress.version > self->newest) {
        referee_check_published(self, run, state);
    }
    uint64_t expected = self->newest < ROUNDS ? count_round(self, self->newest + 1) : 0;
    EXPECT(progress.accepted == expected, "the open round has %" PRIu64 " updates, for %" PRIu64 " receipts",
           progress.accepted, expected);
}

void referee_clear(referee *self)
{
    for (size_t version = 0; version <= ROUNDS; version++) {
        free(self->versions[version]);
    }
}

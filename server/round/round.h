/* The rounds of a run, as a pure state machine: an event goes in with the time, and actions come out.
 *
 *     open --(enough updates, or quorum and timeout)--> publishing --(PUBLISHED)--> open or finished
 *
 * An update KNOCKs with its header, and is OFFERed once it is whole. An offer that proceeds holds a place
 * until it is STORED, and counts, or is LOST. A round closes only when no place is held.
 *
 * An update is known by its client and by the round that it was made for, the one after the version that it
 * trained on. It counts in the round that is open when it is offered. The difference is its staleness, and
 * synchronous rounds are those that allow none. A client has one place in a round, so a second update waits.
 *
 * While it is paused, its clock stands still and only an admin can end it. */
#pragma once

#include "server/round/participants.h"
#include "server/round/tally.h"

typedef struct {
    uint64_t rounds; /* 0: no end */
    uint64_t clients_per_round, min_clients;
    uint64_t timeout;
    uint64_t max_staleness;
    uint64_t oldest_base; /* no update may have trained on a version before this, since those have gone */
    bool can_lose;        /* a restart loses the open round's updates */
    bool is_shared;       /* among replicas: it closes only when told to, and may open again */
    fa_guards guards;
} fa_round_rules;

typedef enum {
    FA_ROUND_OPEN,
    FA_ROUND_PUBLISHING,
    FA_ROUND_FINISHED,
} fa_round_state;

typedef enum {
    FA_ENDING_BY_RULES,
    FA_ENDING_EARLY,     /* an admin has closed it */
    FA_ENDING_DISCARDED, /* by a rollback: its updates count for nothing, nor do any on earlier versions */
} fa_round_ending;

typedef struct {
    fa_round_rules rules;
    fa_round_state state;
    fa_round_ending ending;
    bool paused;
    uint64_t version; /* the newest published, so the round at hand is version + 1 */
    fa_participants roster;
    fa_tally tally;
    uint64_t pending;                         /* places held */
    uint64_t total_staleness, most_staleness; /* of the tally's updates */

    /* The round's clock starts with its first accepted update, and stands still while the daemon is down. */
    bool ticking;
    uint64_t elapsed, elapsed_at;
    bool reported_overdue;
} fa_round;

typedef enum {
    FA_EVENT_PRECHECK,
    FA_EVENT_SUBMIT,
    FA_EVENT_STORED,
    FA_EVENT_LOST,
    FA_EVENT_ASK, /* a client waits for something to do */
    FA_EVENT_TICK,
    FA_EVENT_PUBLISHED,
    FA_EVENT_STOP, /* end the run with the round at hand, or at once if that is empty */
    FA_EVENT_PAUSE,
    FA_EVENT_RESUME,
    FA_EVENT_CLOSE,    /* an open round that has updates, as soon as no place is held */
    FA_EVENT_DISCARD,  /* the same for one that is open or finished, with any number */
    FA_EVENT_EXTENDED, /* the rules now allow another round */
} fa_event_kind;

typedef struct {
    const char *client;
    uint64_t after_round, pushed_round;
    bool evaluates; /* the evaluation scheduler's concern, not the round's */
} fa_question;

typedef struct {
    fa_event_kind kind;
    uint64_t now;
    const fa_update_meta *meta;  /* PRECHECK, OFFER, STORED and LOST */
    bool knows_digest;           /* PRECHECK: the header vouched for the claim's digest */
    const fa_question *question; /* ASK */
} fa_event;

typedef enum {
    FA_PROCEED,
    FA_HOLD,    /* too soon to say: ask again after `settled` or `moved` */
    FA_REFUSE,  /* see the error */
    FA_COMPARE, /* this client was counted with the same header: only the payload's digest is needed */
    FA_REPEAT,  /* it was counted with this very update */
    FA_TRAIN,
    FA_RESEND,
    FA_FINISH,
    FA_EVALUATE, /* from the evaluation scheduler */
} fa_verdict;

typedef struct {
    fa_verdict verdict;
    uint64_t round;    /* that the verdict is about */
    uint64_t position; /* after STORED, and with FA_REPEAT */
    uint64_t
        staleness; /* with FA_REPEAT; and of an offer that proceeds, for its claim to carry from then on */

    bool counted;    /* after ASK: the client has an update for `round` already */
    bool paused;     /* the reason for FA_HOLD */
    bool next_round; /* or this: the client has had its place in the open round */
    bool settled;    /* a held place was filled or given up */
    bool moved;      /* the state changed */
    bool close;      /* fold what is left, publish, then send PUBLISHED */
    bool overdue;    /* the timeout has just passed, below quorum */
    uint64_t alarm;  /* if not 0, send TICK after this long */
} fa_actions;

/* Starts at the round after `version`, with nothing in it. Any fa_round_recall follows, then a TICK. */
void fa_round_init(fa_round *round, const fa_round_rules *rules, uint64_t version);
void fa_round_clear(fa_round *round);

/* Brings back an update that was accepted before a restart, in this round or a closed one. Oldest first. */
bool fa_round_recall(fa_round *round, const fa_update_meta *meta, uint64_t position, uint64_t elapsed,
                     fa_error *err);

fa_actions fa_round_step(fa_round *round, const fa_event *event, fa_error *err);

/* Forgets the updates of a shared round, which is open afterwards, and awaits their clients. Those that still
 * count are then recalled. */
void fa_round_reopen(fa_round *round);

/* Whether it is open, and has what the rules ask for its close. */
bool fa_round_is_due(const fa_round *round, uint64_t now);
/* The round that an update sent now would go to, or 0 if there will be none. */
uint64_t fa_round_next_open(const fa_round *round);
/* The oldest version that an update in the round at hand, or one still to come, may have trained on. */
uint64_t fa_round_oldest_base(const fa_round *round);
uint64_t fa_round_elapsed(const fa_round *round, uint64_t now);
const char *fa_round_state_name(fa_round_state state);

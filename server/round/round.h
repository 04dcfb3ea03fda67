/* The rounds of a run, as a pure state machine: an event goes in with the time, and actions come out.
 *
 *     open --(enough updates, or quorum and timeout)--> publishing --(PUBLISHED)--> open or finished
 *
 * An update gets a PRECHECK with its header, and a SUBMIT once it is whole. A submitted update that proceeds
 * has a pending place until it is STORED, and counts, or is LOST. A round closes only when no place is
 * pending.
 *
 * An update is known by its client and by the round that it was made for, the one after the version that it
 * trained on. It counts in the round that is open when it is submitted. The difference is its staleness, and
 * synchronous rounds are those that allow none. A client has one place in a round, so a second update waits.
 * While the round is paused, its clock stands still and only an admin can end it.
 *
 * Code outside this folder may read a round's fields, but only fa_round_step changes them. The round has no
 * lock, so its owner must keep other threads away during each call. */
#pragma once

#include "server/round/participants.h"
#include "server/round/tally.h"

enum {
    FA_SPARE_NAMES = 1 << 16
};

typedef struct {
    uint64_t rounds; /* 0: no end */
    uint64_t clients_per_round, min_clients;
    uint64_t timeout;
    uint64_t max_staleness;
    uint64_t oldest_base;  /* no update may have trained on a version before this, since those have gone */
    bool can_lose;         /* a restart loses the open round's updates */
    bool closes_when_told; /* only CLOSE or DISCARD closes a round, and REOPEN can undo that */
    fa_guards guards;
    bool has_groups;      /* only GROUPS_ENDED or DISCARD closes a round, whose groups count its sites */
    uint64_t spare_names; /* 0 for FA_SPARE_NAMES, which is the most */
} fa_round_rules;

/* Anyone can ask for a task under any name, so a round remembers only so many beyond its own clients. */
static inline uint64_t fa_spare_names(const fa_round_rules *rules)
{
    return rules->spare_names ? rules->spare_names : FA_SPARE_NAMES;
}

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
    bool paused, groups_have_ended;
    uint64_t version; /* the newest published, so the current round is version + 1 */
    fa_participants participants;
    fa_tally tally;
    uint64_t pending; /* updates that were submitted, and are not yet stored or lost */
    uint64_t total_staleness, most_staleness; /* of the tally's updates */

    /* The round's clock starts with its first accepted update, and stands still while the daemon is down. */
    bool ticking;
    uint64_t elapsed, elapsed_at;
    bool reported_overdue;
} fa_round;

/* The comments name the fields of the event that each kind uses. */
typedef enum {
    /* From clients. */
    FA_EVENT_PRECHECK, /* `meta`, `knows_digest` */
    FA_EVENT_SUBMIT,   /* `meta` */
    FA_EVENT_STORED,   /* `meta` */
    FA_EVENT_LOST,     /* `meta` */
    FA_EVENT_ASK,      /* `request`: a client waits for something to do */

    /* From the run and its admins. */
    FA_EVENT_TICK,
    FA_EVENT_PUBLISHED, /* `version`, which may skip numbers, and `drops_updates` */
    FA_EVENT_STOP,      /* end the run with the current round, or at once if that is empty */
    FA_EVENT_PAUSE,
    FA_EVENT_RESUME,
    FA_EVENT_CLOSE,        /* close an open round that has updates, as soon as no place is pending */
    FA_EVENT_DISCARD,      /* the same for a round that is open or finished, with any number of updates */
    FA_EVENT_GROUPS_ENDED, /* close a round that has groups, as soon as no place is pending */

    /* The events below never close a round or start its clock. Send a TICK after them if they might. */
    FA_EVENT_CONFIGURE,  /* `clients_per_round`, `min_clients`, `timeout` */
    FA_EVENT_SET_LENGTH, /* `rounds`, `is_over`: may finish the run, or open a finished one again */
    FA_EVENT_SET_ENDING, /* `ending`: how the round is to close, if it is open */
    FA_EVENT_AWAIT,      /* `client`: list it as awaited */
    FA_EVENT_EXCUSE,     /* `client`, or NULL for all: stop listing it */
    FA_EVENT_REOPEN, /* forget the round's updates and await their clients; restore those that still count */
    FA_EVENT_FORGET_UPDATES, /* the same for a round that has closed, and stays so */
    /* `meta`, `position`, `elapsed`: an update that was accepted before a restart or by another daemon, in
     * this round or a closed one. Send the oldest first. */
    FA_EVENT_RESTORE_UPDATE,
    FA_EVENT_RESTORE_MISSING, /* `client`: the last round closed without it */
    FA_EVENT_RESTORE_CLOCK,   /* `elapsed`: send it after the updates */
} fa_round_event_kind;

typedef struct {
    const char *client;
    uint64_t after_round;  /* it wants a task for a later round than this */
    uint64_t pushed_round; /* the round that its last update was made for, or 0 */
    bool evaluates;        /* only the evaluations look at this */
} fa_task_request;

typedef struct {
    fa_round_event_kind kind;
    uint64_t now;
    const fa_update_meta *meta;
    bool knows_digest; /* the update's header gave the digest of its payload */
    const fa_task_request *request;
    const char *client;
    uint64_t position, elapsed;
    uint64_t version;
    bool drops_updates; /* the version was made without the round's updates, so their receipts are void */
    uint64_t clients_per_round, min_clients, timeout;
    uint64_t rounds;
    bool is_over; /* the run has finished even if `rounds` is 0, as one that ends at version 0 has */
    fa_round_ending ending;
} fa_round_event;

typedef enum {
    FA_PROCEED,
    FA_WAIT,    /* too soon to say: ask again after `settled` or `moved` */
    FA_REFUSE,  /* see the error */
    FA_COMPARE, /* this client was counted with the same header: only the payload's digest is needed */
    FA_REPEAT,  /* it was counted with this very update */
    FA_TRAIN,
    FA_RESEND,
    FA_FINISH,
    FA_EVALUATE, /* only the evaluations give this */
} fa_round_verdict;

typedef struct {
    fa_round_verdict verdict;
    uint64_t round;     /* the round that the verdict is about */
    uint64_t position;  /* the update's number in its round, after STORED and with FA_REPEAT */
    uint64_t staleness; /* with FA_REPEAT, and after a SUBMIT that proceeds, to be kept in its `meta` */

    bool counted;    /* after ASK: the client has an update for `round` already */
    bool paused;     /* with FA_WAIT: the round is paused */
    bool next_round; /* with FA_WAIT: the client has had its place in the open round */
    bool settled;    /* a pending place was filled or given up */
    bool moved;      /* the state changed */
    bool close;      /* fold what is left, publish, then send PUBLISHED */
    bool overdue;    /* the timeout has just passed, below quorum */
    uint64_t alarm;  /* if not 0, send TICK after this long */
} fa_round_actions;

/* Starts at the round after `version`, with nothing in it. Any RESTORE events follow, and then a TICK. */
void fa_round_init(fa_round *round, const fa_round_rules *rules, uint64_t version);
/* Also accepts a round that is all zeros. */
void fa_round_clear(fa_round *round);

/* The verdict FA_REFUSE comes with an error. `err` may be NULL unless the event is a PRECHECK, SUBMIT, ASK,
 * AWAIT, RESTORE_UPDATE or RESTORE_MISSING. */
fa_round_actions fa_round_step(fa_round *round, const fa_round_event *event, fa_error *err);

/* The receipt for that client's update for round `number`, or NULL. It is valid until the next event. */
const fa_remembered_receipt *fa_round_receipt(const fa_round *round, const char *client, uint64_t number);

/* Whether updates must wait for the end of a pause. Groups that have been told to close go on through one. */
static inline bool fa_round_is_halted(const fa_round *round)
{
    return round->paused && !(round->rules.has_groups && round->ending == FA_ENDING_EARLY);
}

/* Whether it is open, and has what the rules ask for its close. */
bool fa_round_is_due(const fa_round *round, uint64_t now);
/* The round that an update sent now would go to, or 0 if there will be none. */
uint64_t fa_round_next_open(const fa_round *round);
/* The oldest version that an update in the current round, or one still to come, may have trained on. */
uint64_t fa_round_oldest_base(const fa_round *round);
uint64_t fa_round_elapsed(const fa_round *round, uint64_t now);
const char *fa_round_state_name(fa_round_state state);

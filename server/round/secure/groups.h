/* The sites and groups of one secure round, as a pure state machine: an event goes in with the time, and
 * actions come out. It decides who is in which group, when each phase ends, and when the round closes.
 *
 * A site counts towards the round once it is ready or has abstained. A large round forms groups as its sites
 * become ready. The last group forms when `clients_per_round` count, or after the timeout with `min_clients`.
 * An attempt that fails before Upload gives its places back. Otherwise a site is in one group in each round.
 *
 * The owner checks each message before it sends the event. It stores a group after each change of phase, and
 * no site hears of the change until then. Messages within a phase need no storing, since a site that has had
 * no answer sends its message again.
 *
 * Code outside this folder may read the fields, but only fa_groups_step changes them. There is no lock, so
 * the owner must keep other threads away during each call, and while it reads a group. */
#pragma once

#include <sys/queue.h>

#include "core/map.h"
#include "server/round/secure/group.h"

enum {
    FA_UPLOAD_PROGRESS_BYTES = 64 << 10 /* an upload must grow by this much to put off the deadline */
};

typedef struct {
    uint64_t clients_per_round, min_clients, timeout; /* the round's */
    uint64_t phase_timeout;
    uint64_t seed; /* of the attempts' ids: random, and new for each fa_groups_init */
} fa_groups_rules;

typedef struct {
    fa_groups_rules rules;
    fa_group **groups; /* by ascending number. A group's address lasts until fa_groups_clear. */
    size_t group_count, group_capacity;
    fa_map sites;                       /* all that count */
    TAILQ_HEAD(, fa_secure_site) queue; /* those of them that wait for a group, oldest first */
    uint64_t ready;                     /* the queue's length */
    bool paused, is_told_to_close, has_closed, reported_overdue;
    bool was_complete, was_final; /* after the last event: see sites.h */

    /* The round's clock starts with the first site that counts. It stands still during a pause, and so do the
     * deadlines, which are readings of it. */
    bool ticking;
    uint64_t elapsed, elapsed_at;
    uint64_t progress_at; /* when an upload last made progress */
} fa_groups;

/* The comments name the fields of the event that each kind uses. */
typedef enum {
    /* From sites, each with `client`. After FA_GROUPS_WAIT, send the same event again whenever `moved` is
     * set. */
    FA_GROUPS_READY, /* `ready_id`, `is_repeat` */
    /* `attempt`, `phase`, `message`, which is copied. In Upload it has no message, and only asks for the
     * survivors. */
    FA_GROUPS_MESSAGE,
    FA_GROUPS_LEAVE, /* `attempt`, or 0 for whichever it is in. A survivor waits for its group's outcome. */

    /* From pushes, each with `client`. The first two give PROCEED or REFUSE. Upload does not end while a
     * submitted upload is neither stored nor lost, so each one that is stored is a survivor's. */
    FA_GROUPS_UPLOAD_PROGRESS, /* `attempt`, `bytes` received so far: send it with the header, and then now
                                  and then */
    FA_GROUPS_UPLOAD_SUBMIT,   /* `attempt` */
    FA_GROUPS_UPLOAD_STORED,
    FA_GROUPS_UPLOAD_LOST,
    FA_GROUPS_ABSTAIN, /* its push of weight 0 is stored. It leaves any group. Only a lack of memory refuses
                          it. */

    /* From the run and its admins. */
    FA_GROUPS_TICK,
    FA_GROUPS_STORED, /* `number`, `revision`: as it was when the group was copied for storing */
    FA_GROUPS_SUMMED, /* `number`: ignored unless the group is still summing */
    FA_GROUPS_FAIL,   /* `reason`; `number`, or 0 for all that have not ended, which also empties the queue */
    FA_GROUPS_CONFIGURE, /* `clients_per_round`, `min_clients`, `timeout` */
    FA_GROUPS_PAUSE,     /* no group forms, no deadline passes, and the round does not close */
    FA_GROUPS_RESUME,
    FA_GROUPS_CLOSE, /* form the last group now, and close when all have ended. It overrides a pause. */

    /* After a restart: each stored group by ascending number, then the journal's updates, and then a TICK.
     * These two never end a phase or close the round. */
    FA_GROUPS_RESTORE_GROUP,  /* `group`, which is copied. One that makes no sense is refused. */
    FA_GROUPS_RESTORE_UPDATE, /* `client`; `abstains`, or else it is a masked upload */
} fa_groups_event_kind;

typedef struct {
    fa_groups_event_kind kind;
    uint64_t now;
    const char *client;
    uint64_t ready_id;
    bool is_repeat; /* the call has waited, so it may be older than another call of this site */
    uint64_t attempt;
    fa_group_phase phase;
    fa_group_message message;
    uint64_t bytes;
    uint64_t number, revision;
    const char *reason;
    uint64_t clients_per_round, min_clients, timeout;
    const fa_group *group;
    bool abstains;
} fa_groups_event;

typedef enum {
    FA_GROUPS_PROCEED, /* to a site: build the answer to its step from `group` */
    FA_GROUPS_WAIT,
    FA_GROUPS_REFUSE, /* see the error */
    /* The outcomes. */
    FA_GROUPS_COUNTED,
    FA_GROUPS_LEFT_OUT,
    FA_GROUPS_START_AGAIN,
} fa_groups_verdict;

/* Its pointers are valid until the next event. */
typedef struct {
    fa_groups_verdict verdict;
    const fa_group *group;         /* the site's, if it has one */
    const fa_group_member *member; /* the site, in that group */
    const char *reason;            /* with LEFT_OUT and START_AGAIN */

    bool moved;     /* a waiting site may now have an answer */
    bool store;     /* a group has changed: store each that is not fa_group_is_stored, and send STORED */
    bool sum;       /* a group has begun summing: unmask it, and send SUMMED or FAIL */
    bool close;     /* every group has ended and is stored, and no more will form. It is set only once. */
    bool overdue;   /* the timeout has just passed, below quorum */
    uint64_t alarm; /* if not 0, send TICK after this long. It replaces any earlier alarm. */
} fa_groups_actions;

/* Starts a round with nothing in it. The struct must not be moved afterwards. */
void fa_groups_init(fa_groups *groups, const fa_groups_rules *rules);
/* Also accepts one that is all zeros. */
void fa_groups_clear(fa_groups *groups);

/* FA_GROUPS_REFUSE comes with an error. `err` may be NULL for the events from the run and its admins, and for
 * UPLOAD_STORED and UPLOAD_LOST. A round that has closed still gives each site its outcome. */
fa_groups_actions fa_groups_step(fa_groups *groups, const fa_groups_event *event, fa_error *err);

/* The group that the site is in, or NULL. */
const fa_group *fa_groups_of(const fa_groups *groups, const char *client);
/* Whether a site that does not count yet would get a place. */
bool fa_groups_has_room(const fa_groups *groups, uint64_t now);
uint64_t fa_groups_elapsed(const fa_groups *groups, uint64_t now);

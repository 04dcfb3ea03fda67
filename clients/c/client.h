/* The inside of an fa_client, for the library's files, the commands and the relay. One thread uses a client
 * at a time. The client owns the answers that it returns, unless a function says otherwise. */
#pragma once

#include "clients/c/answers.h"
#include "clients/c/route.h"
#include "core/digest.h"
#include "rpc/channel.h"

typedef struct fa_secure_state fa_secure_state;

typedef struct {
    char text[256]; /* empty: whichever run is served */
} fa_run_id;

/* What a download brought. Zeroed, it is empty. */
typedef struct {
    fa_run_id run;
    uint64_t version;
    fa_digest digest;      /* of the whole version */
    fa_model *model;       /* the tensors that have bytes in the download */
    fa_model *listed;      /* every name in its header, with no values */
    fa_tensor_role *roles; /* one for each of those */
    fa_tensor_details *details;
    bool statistics_unknown;
    bool offers_deltas;
    /* If this is not 0, some tensors of `model` are the bytes of that many deltas: see fa_fetched_chain. */
    uint32_t delta_count;
    uint32_t *blocks; /* one for each listed tensor; 0 unless it came as deltas */
} fa_fetched;

typedef struct {
    fa_history view;
    fa_kept lists; /* those of the view */
    fa_kept *rows; /* each a HistoryResponse */
    size_t count, capacity;
} fa_kept_history;

/* The tensor of `model` of which that listed one is a further name, or NULL. */
const fa_tensor *fa_fetched_original(const fa_fetched *fetched, size_t listed);
void fa_fetched_clear(fa_fetched *fetched);
void fa_kept_history_clear(fa_kept_history *history);

struct fa_client {
    fa_client_options options; /* the callbacks, and the route's `server` and `name` */
    fa_client_route route;
    fa_secure_state *secure;
    uint64_t patience; /* nanoseconds; 0 for a single attempt */
    struct event_base *loop;
    fa_channel *channel;
    int interrupt_fd; /* unless it is -1, calls fail at once with FA_CANCELLED while it is readable */

    fa_run_id run;
    uint64_t given_round;  /* of the last task */
    uint64_t pushed_round; /* of the last receipt, unless the server has since asked for that update again */
    uint64_t sent_round;   /* the last for which this client may have had an update counted */
    fa_run_id pulled_run;  /* of the last pull; empty if there has been none */
    uint64_t pulled_version;

    fa_kept_task task;
    fa_kept_receipt receipt;
    fa_kept_refusal refusal;
    fa_kept_status status;
    fa_kept_history history;
    fa_kept answer; /* of fa_client_ask */
    fa_outline outline;
    fa_fetched outlined; /* what `outline` points into */
    fa_fetched known;    /* the names and roles of the last run that was pulled whole or pushed to */
};

bool fa_run_id_set(fa_run_id *run, const char *text, fa_error *err);
/* Takes the id that the server gave. Fails with FA_WRONG_RUN if `run` already holds another. */
bool fa_run_id_adopt(fa_run_id *run, const char *served, fa_error *err);

/* For a route that withholds its token: asks the server without it, and if that works, lets it be sent. */
bool fa_client_release_token(fa_client *client, fa_error *err);

bool fa_client_require_name(const fa_client *client, fa_error *err);
void fa_client_report_progress(const fa_client *client, uint64_t done, uint64_t total);
/* Tells the caller what went wrong, and what is being done about it. */
void fa_client_notify(const fa_client *client, const fa_error *trouble, const char *remedy);

/* Keeps the names and roles of a download that listed every name, for later pushes. It leaves `fetched`
 * empty.
 */
void fa_client_keep_roles(fa_client *client, fa_fetched *fetched);

/* Sends one request, and returns its one answer, which the client keeps until the next such call. The request
 * must be safe to repeat. The answer's text is as the server sent it, so scrub it before printing. */
void *fa_client_ask(fa_client *client, const fa_method *method, const ProtobufCMessage *request,
                    fa_error *err);
/* As fa_client_status, into a place of the caller's. */
bool fa_client_fetch_status(fa_client *client, fa_kept_status *status, fa_error *err);
/* The same, with the run's patterns in its message. */
bool fa_client_fetch_patterns(fa_client *client, fa_kept_status *status, fa_error *err);

/* As fa_client_push with `hash_first`, for a header that is whole but for the client, the run and what
 * identifies the upload. The payload is those runs of bytes, in order. */
const fa_receipt *fa_client_push_described(fa_client *client, const Fedagg__V1__PushHeader *header,
                                           const ProtobufCBinaryData *runs, size_t count, fa_error *err);

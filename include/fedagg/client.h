/* The client library: blocking calls to a fedagg server. docs/reference/c-client.md shows a whole training
 * loop.
 *
 * One thread uses a client at a time. The library starts no thread and handles no signal.
 *
 * Structs that you fill in may gain members, for which zero will mean the default: use designated
 * initialisers. Structs that a call returns belong to the client, with all that they point to, and last until
 * the same call is made again or the client is closed.
 *
 * Every call outlasts broken connections and restarts of the server by trying again, and fails with
 * FA_UNAVAILABLE once it has gone `patience` without progress. A server that is heard from while it keeps a
 * call waiting counts as progress. Any call can also fail with FA_NO_MEMORY, with FA_MALFORMED if the server
 * breaks the protocol, or with a reason of the server's own, such as FA_WRONG_RUN. What trying again
 * cannot mend, such as a certificate that is not trusted or credentials that are revoked, fails at once. */
#pragma once

#include "fedagg/model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Opening */

typedef struct fa_client fa_client;

typedef struct {
    const char *server; /* HOST:PORT; by default the credentials', or else 127.0.0.1:7070 */
    const char *name;   /* a client is its name; needed to take tasks and to push */
    const char *run_id; /* deal with this run only; by default the run of the first task */
    double patience;    /* seconds; by default 120; negative for a single attempt */

    /* Optional callbacks, which run inside the client's calls and must not make one. */
    void (*on_progress)(void *context, uint64_t done, uint64_t total); /* bytes of a push or a pull */
    void (*on_notice)(void *context, const char *text);                /* why something is being done again */
    void *context;

    const char *token; /* from `fedagg enroll`, or the state directory's admin.token */

    /* The path of the file from `fedagg enroll`. It gives the server, the name, the CA, and a key or token.
     * A site that made its own key with `fedagg keygen` gives that as `key_file`. */
    const char *credentials;
    const char *ca_file;              /* CAs to trust besides the credentials', or else the system's */
    const char *cert_file, *key_file; /* together: who this is, without credentials */
    bool tls;                         /* the three files above imply it */
    bool insecure;                    /* an enrolled token may travel in plain text beyond this machine */

    /* Secure aggregation. A client follows the server into a secure round with none of these. */
    const char *peers;       /* the file from `fedagg peers`. It pins the site, and implies the next. */
    bool secure_aggregation; /* never send an unmasked update */
    bool share_metrics;      /* a pinned site sends its metrics, which are not masked, only with this */
    uint64_t min_group;      /* the least threshold of a group that the site joins; by default 3 */
    /* Only for a pinned site. */
    double max_range;        /* the widest --secure-range that it accepts; by default 8 */
    double max_weight_share; /* of its group's weight, that one site may have; by default 0.9 */
    const char *record_dir;  /* where it records what it has masked; by default the key's path + ".record" */

    /* Leave it zero. New members take its place, so that the struct keeps its size in a shared library. */
    uint64_t reserved[10];
} fa_client_options;

/* Copies the options, and reads their files and HTTPS_PROXY and NO_PROXY. It does not connect: the first call
 * does. Fails with FA_INVALID, FA_BAD_NAME, FA_NOT_FOUND or FA_IO, or with FA_UNSUPPORTED for options or
 * credentials that are newer than this library. */
fa_client *fa_client_open(const fa_client_options *options, fa_error *err);
void fa_client_close(fa_client *client); /* accepts NULL */

/* As the options or the credentials gave them. A client with no name has "". */
const char *fa_client_name(const fa_client *client);
const char *fa_client_server(const fa_client *client);

/* ---- Tasks */

typedef enum {
    FA_TASK_TRAIN,    /* train on `version`, and push for `round` */
    FA_TASK_RESEND,   /* the server lost the update for `round` in a restart: push it again */
    FA_TASK_FINISHED, /* the run is over, and `version` is its final model */
} fa_task_kind;

typedef enum {
    FA_SETTING_TEXT,
    FA_SETTING_INTEGER,
    FA_SETTING_NUMBER,
    FA_SETTING_FLAG,
} fa_setting_kind;

/* A value that the operator has set with `serve --set`. The members of other kinds are zero, or "". */
typedef struct {
    const char *name;
    fa_setting_kind kind;
    const char *text;
    int64_t integer;
    double number; /* of an integer too */
    bool flag;
} fa_setting;

typedef struct {
    fa_task_kind kind;
    const char *run_id;
    uint64_t round, version;
    uint64_t rounds; /* in the whole run; 0 if it has no end, and in FA_TASK_FINISHED */
    const fa_setting *config;
    size_t config_count;
} fa_task;

/* Waits, for however long it takes, until there is something to do. It gives each round to train only once,
 * and never one in which this name has been counted. Keep an update until a task for a later round comes.
 * With no place in a cohort, it sleeps for as long as the server says, and asks again. After a push has
 * failed with FA_NOT_SELECTED, or a finished run has been extended, the same round may be given again. */
const fa_task *fa_client_next_task(fa_client *client, fa_error *err);

const fa_setting *fa_task_setting(const fa_task *task, const char *name); /* or NULL */

/* ---- Pulling */

#define FA_NEWEST UINT64_MAX

/* Fetches a version, or FA_NEWEST, and waits for it if it is still to come. The model is yours to free with
 * fa_model_free, and its values may be written. Its tensors are in the server's order, and its metadata holds
 * FA_META_RUN and FA_META_VERSION. A broken download continues where it stopped, on the same version.
 * The further names of tied tensors come last, and share the values of the first. Local tensors that the
 * server has no values for are left out.
 * Fails with FA_NOT_FOUND for a version that the server no longer keeps, or with FA_DIGEST_MISMATCH. */
fa_model *fa_client_pull(fa_client *client, uint64_t version, fa_error *err);

/* As fa_client_pull, with the values in your own memory, in order and with no padding, and each tied tensor
 * once. Using the same memory every round saves the system from clearing new pages. It must be aligned to 8
 * bytes and outlive the model, which borrows it. Fails with FA_INVALID if it is NULL or misaligned, or with
 * FA_LIMIT_EXCEEDED, before writing anything, if `capacity` is under the status's `model_bytes`. Other
 * failures may leave it half written. */
fa_model *fa_client_pull_into(fa_client *client, uint64_t version, void *memory, uint64_t capacity,
                              fa_error *err);

/* As fa_client_pull, for the named tensors only. A version's digest is of the whole, so these are not checked
 * against it. Fails with FA_UNKNOWN_TENSOR, with FA_NOT_FOUND for a local tensor that the server has no
 * values for, or with FA_INVALID if `count` is 0. */
fa_model *fa_client_pull_tensors(fa_client *client, uint64_t version, const char *const *names, size_t count,
                                 fa_error *err);

/* Gives what fa_client_pull gives, but copies from `held`, an earlier pull, the tensors that have not changed
 * since. Under `serve --download-compression` it rebuilds the others from `held` and 8-bit deltas.
 * If `held` is from another run, or has been altered, it says so to `on_notice` and fetches what it needs.
 * `fetched` is optional, and gets the bytes of tensors that came from the server. */
fa_model *fa_client_pull_since(fa_client *client, uint64_t version, const fa_model *held, uint64_t *fetched,
                               fa_error *err);

typedef struct {
    bool frozen; /* it never changes */
    bool local;  /* each client keeps its own, and fa_client_push never sends it */
} fa_tensor_role;

typedef struct {
    bool statistic;      /* a running statistic, which must not be compressed */
    bool withheld;       /* a local tensor that the server has no values for, so a pull leaves it out */
    const char *tied_to; /* the tensor that this is another name of, or NULL */
} fa_tensor_details;

typedef struct {
    const char *run_id;
    uint64_t version;
    const fa_model *model;            /* with its metadata, and with NULL for every tensor's values */
    const fa_tensor_role *roles;      /* one for each of its tensors */
    const fa_tensor_details *details; /* likewise */
    bool statistics_unknown; /* its tensors are named by position, and nobody has said which are statistics */
} fa_outline;

/* Describes a version without fetching its values. It waits and fails as fa_client_pull does. */
const fa_outline *fa_client_outline(fa_client *client, uint64_t version, fa_error *err);

/* Whether an update may as well leave out this tensor, since it is frozen or local. */
bool fa_outline_ignores(const fa_outline *outline, const char *name);
/* Whether this tensor may go through fa_compress. A running statistic may not, since the error could make a
 * variance negative. No tensor may if the run's statistics are unknown. */
bool fa_outline_may_compress(const fa_outline *outline, const char *name);

/* ---- Pushing */

typedef struct {
    const char *name;
    double value;
} fa_figure;

typedef struct {
    const fa_tensor *tensors; /* in any order and any layout */
    size_t tensor_count;
    double weight; /* such as the number of examples; 0 abstains */
    bool delta;    /* dense float tensors are differences from the round's model */

    const char *run_id; /* by default the client's run, if it has one */
    /* By default, full weights are for the round after the version that this client last pulled. Anything
     * else is for the open round, which is fixed before the first attempt. */
    uint64_t round;
    bool has_base_version;
    uint64_t base_version; /* the version that was trained on, for the server to check */

    const fa_figure *metrics; /* one that is not finite is left out, and `on_notice` is told */
    size_t metric_count;

    /* Read the tensors through once before sending any. A later process that pushes the same update then
     * continues where this one stopped, or sends nothing if this one was counted. */
    bool hash_first;
} fa_update;

/* What a call cost the server. */
typedef struct {
    const fa_figure *seconds; /* by phase, such as "Push::Receive" */
    size_t seconds_count;
    const fa_figure *bytes; /* "in", "out", ... */
    size_t bytes_count;
} fa_cost;

typedef struct {
    const char *run_id, *client;
    uint64_t round;
    uint64_t position; /* 1 for the round's first accepted update */
    double weight;
    uint64_t payload_bytes;
    uint8_t digest[16]; /* XXH3-128 of the payload */
    bool repeated;      /* this update had been counted before: the members above are its first receipt */
    fa_cost cost;
    uint64_t staleness; /* under --mode async: it counted, and has its position, in `round + staleness` */
} fa_receipt;

#define FA_LEFT_OUT "left_out" /* a refusal's reason, if the site's group failed or went on without it */

typedef struct {
    fa_code code;       /* FA_INVALID for a reason that this library does not know */
    const char *reason; /* as the server spelled it */
    const char *message;
    const char *tensor;      /* the tensor at fault, or "" */
    uint64_t open_round;     /* 0 once the run has finished */
    uint32_t retry_after_ms; /* 0: sending the same again cannot help */
    fa_cost cost;
} fa_refusal;

/* Sends an update straight from the caller's memory, which must not change meanwhile. However often it is
 * sent, it counts once. A broken upload continues from what the server has kept. A refusal with a retry hint
 * is tried again for as long as patience lasts. Local tensors are left out, and a tied one is sent once. To
 * know which they are, a client that has not pulled from the run first asks for its outline.
 *
 * Under secure aggregation it masks the update as it sends it, and returns when the site's group is done. The
 * tensors must be dense. If the group fails, the refusal has the reason FA_LEFT_OUT and the code
 * FA_STALE_ROUND. It fails with FA_UNSAFE if the site's own limits forbid going on. Masking needs the round's
 * model, which this call downloads again. */
const fa_receipt *fa_client_push(fa_client *client, const fa_update *update, fa_error *err);

/* The same, without that download. `base` is the round's model, exactly as it was pulled. It is read only
 * under secure aggregation, and may be NULL. */
const fa_receipt *fa_client_push_from(fa_client *client, const fa_update *update, const fa_model *base,
                                      fa_error *err);

/* If the last push failed because the server refused it, the refusal, whose code and message are also those
 * of the push's error. Otherwise NULL. It lasts until the next push. */
const fa_refusal *fa_client_refusal(const fa_client *client);

typedef enum {
    FA_FATE_PENDING,   /* its round is still to be published */
    FA_FATE_PUBLISHED, /* it is in `version` */
    FA_FATE_LOST,      /* the server has lost it, and it can still count: push it again */
    FA_FATE_DROPPED,   /* it is in no version: its round closed without it, or was rolled back or stopped */
    FA_FATE_FORGOTTEN, /* its round was published so long ago that only the history says whether it counted */
} fa_fate_kind;

typedef struct {
    fa_fate_kind kind;
    uint64_t version; /* that it is in, or is to go into */
} fa_fate;

/* Says what has become of the update that this name has a receipt for, given the receipt's run and round.
 * With `wait`, it returns only when the update is not pending. It takes no task, and no place in a cohort. A
 * NULL `run_id` is the client's run. */
bool fa_client_fate(fa_client *client, const char *run_id, uint64_t round, bool wait, fa_fate *fate,
                    fa_error *err);

/* ---- Sending less
 *
 * These need no client. Each tensor that they return borrows its name and shape, and is one block for free().
 * They take dense floats, and fail as fa_tensor_measure does, or with FA_TYPE_MISMATCH.
 *
 * Error feedback adds what one round left unsent to the next round's delta:
 *
 *     fa_tensor *owed = fa_delta_make(&trained, base, residual, err);
 *     fa_tensor *sent = fa_compress(owed, &(fa_compression){.layout = FA_SPARSE, .fraction = 0.01}, err);
 *     ...push `sent`, and only if it counted:
 *     fa_delta_deduct(owed, sent);
 *     free(residual);
 *     residual = owed;
 */

typedef struct {
    /* FA_DENSE keeps every value, FA_SPARSE the entries that are not zero, and FA_ROWS the rows that are not
     * all zero. FA_BLOCKS rounds each value to one of 255 steps, or of 15 with FA_I4. All but the first
     * are for deltas only. */
    fa_layout layout;
    fa_dtype dtype;       /* of the values, such as FA_BF16; by default as they are, or FA_I8 in blocks */
    fa_dtype index_dtype; /* FA_SPARSE and FA_ROWS; by default FA_I32 where that is enough */
    double fraction;      /* FA_SPARSE: the share of the entries to keep, and at least one; by default 1 */
    uint32_t block;       /* FA_BLOCKS; by default 256, or 128 with FA_I4 */
} fa_compression;

/* A fraction keeps the largest magnitudes, and the first among equals, so equal inputs give equal bytes. What
 * is not finite stays so, for the server to refuse. Fails with FA_OUT_OF_RANGE if a value is too large for
 * `dtype`, or with FA_INVALID. */
fa_tensor *fa_compress(const fa_tensor *dense, const fa_compression *how, fa_error *err);

/* values - base + residual, where either of the last two may be NULL. It is f64 if `values` is, and otherwise
 * f32. Fails with FA_SHAPE_MISMATCH. */
fa_tensor *fa_delta_make(const fa_tensor *values, const fa_tensor *base, const fa_tensor *residual,
                         fa_error *err);

/* Leaves in a result of fa_delta_make only what `sent`, which fa_compress made from it, does not carry. */
void fa_delta_deduct(fa_tensor *delta, const fa_tensor *sent);

/* ---- Status and history */

/* A group of sites whose updates are summed under --secure-aggregation. */
typedef struct {
    uint64_t number;
    const char
        *phase; /* "advertise", "share", "upload", "confirm" or "unmask"; at the end, "summed" or "failed" */
    uint64_t attempts, sites;
    uint64_t threshold;         /* how many sites it needs; 0 until the adverts are in */
    uint64_t answered;          /* in this phase; or, once it is summed, the updates in its sum */
    const char *const *dropped; /* the first `dropped_listed` of `dropouts` names */
    size_t dropped_listed;
    uint64_t dropouts;
    const char *reason; /* why it failed, or "" */
} fa_group_summary;

typedef struct {
    uint64_t round;
    uint64_t accepted, abstained; /* the first includes the second */
    double weight;
    double seconds; /* from the first accepted update to the close */
    uint64_t payload_bytes;
    bool timed_out;
    const fa_figure *metrics; /* each combined over the clients that sent it */
    size_t metric_count;
    const char *const *missing; /* the first `missing_listed` of `missing_count` names */
    size_t missing_listed;
    uint64_t missing_count;
    const char *const *left_out; /* by a robust rule, worst first; listed in the same way */
    size_t left_out_listed;
    uint64_t left_out_count;
    double mean_staleness; /* how many versions behind its updates were, under --mode async */
    uint64_t max_staleness;
    /* Places in its cohort, or 0 if it had none: the first is the others plus `accepted`. */
    uint64_t selected, refused, abandoned;
    bool closed_by_admin;
    bool rolled_back; /* then it has that version's values, and that many updates were thrown away */
    uint64_t restored_version, discarded;
    /* At a relay, what became of the round's sum: "counted", "late", "discarded", "unconfirmed" or "absent".
     * Otherwise "". Updates that did not count are in `discarded`. */
    const char *upstream;
    uint64_t resent; /* in a cluster: updates that were dropped with a replica's sum, and asked for again */
    const fa_group_summary *const *groups; /* under --secure-aggregation */
    size_t group_count;
    bool truncated;          /* under --aggregator lora, if any update had weight */
    double truncation_error; /* then the share of the mean's norm that the model's rank could not hold */
} fa_round_summary;

typedef struct {
    uint64_t version, clients;
    double weight;
    bool timed_out;
    bool best;                /* so far, by `serve --keep-best` */
    const fa_figure *metrics; /* each combined over the clients that sent it */
    size_t metric_count;
} fa_evaluation_summary;

typedef struct {
    const char *address;
    bool leader, draining;
    bool answering;   /* the status comes from it */
    bool away;        /* it is no member now, and is listed for its updates */
    uint64_t updates; /* of the round's `accepted` */
} fa_replica_status;

typedef struct {
    const char *run_id, *server_version;
    /* "held", "open", "awaiting_admin", "publishing" or "finished"; "empty" until there is a model */
    const char *state;
    uint64_t version;    /* the newest published */
    uint64_t open_round; /* 0 once there is none */
    uint64_t rounds;     /* in the whole run; 0 if it has no end */
    uint64_t tensors, model_bytes;

    uint64_t accepted, clients_per_round, min_clients;
    double round_seconds, round_timeout_seconds;
    const char *const *awaited; /* the first `awaited_listed` of `awaited_count` names */
    size_t awaited_listed;
    uint64_t awaited_count;

    const fa_round_summary *const *history; /* the latest rounds, oldest first */
    size_t history_count;

    const fa_evaluation_summary *const *evaluations; /* the latest, oldest first */
    size_t evaluation_count;
    const uint64_t *evaluating; /* versions whose evaluation awaits some client */
    size_t evaluating_count;
    bool has_best_version;
    uint64_t best_version;
    bool stopped_early; /* `rounds` was cut short, since the metric stalled */

    /* Places in the round's cohort, or 0 if it has none: the first is the others plus `accepted`. */
    uint64_t selected, refused, abandoned, outstanding;
    bool paused;
    const char *const *blocked; /* the first `blocked_listed` of `blocked_count` names */
    size_t blocked_listed;
    uint64_t blocked_count;

    /* How a relay stands with its parent. Any other daemon gives "" for each. */
    const char *parent, *name_at_parent, *parent_state, *parent_trouble;

    const fa_replica_status *const *replicas; /* none unless the server is in a cluster */
    size_t replica_count;
    const char *cluster_trouble; /* why it takes no updates, or why the round cannot close; or "" */

    /* The run's rule and privacy settings: each option's name, and as `text` its effective value. */
    const fa_setting *settings;
    size_t setting_count;
    bool others_hidden; /* the caller is a site, so other sites' names and figures are left out */

    bool is_secure;                        /* the run has --secure-aggregation */
    uint64_t ready_sites;                  /* that wait for a group */
    const fa_group_summary *const *groups; /* of the open round */
    size_t group_count;
} fa_status;

const fa_status *fa_client_status(fa_client *client, fa_error *err);

typedef struct {
    bool evaluated; /* this is the client's evaluation of `version`; otherwise its update that went into it */
    uint64_t version;
    const char *client;
    double weight;
    uint64_t payload_bytes;
    const fa_figure *metrics;
    size_t metric_count;
    uint64_t staleness; /* of an update */
} fa_client_record;

typedef struct {
    const fa_round_summary *const *rounds;
    size_t round_count;
    const fa_evaluation_summary *const *evaluations;
    size_t evaluation_count;
    const fa_client_record *const *clients;
    size_t client_count;
} fa_history;

/* Every published round and concluded evaluation, oldest first, and if `per_client` each client's part in
 * them. Fails with FA_LIMIT_EXCEEDED if that is over 256 MiB on the wire. */
const fa_history *fa_client_history(fa_client *client, bool per_client, fa_error *err);

/* ---- Privacy. These take what a client returned, not a copy of it. */

typedef struct {
    double epsilon, budget, delta; /* the first is what has been spent */
    double noise, clip_norm;
    uint64_t charges;     /* the rounds paid for, with any that a crash wasted */
    uint64_t rounds_left; /* that the budget covers */
    bool redacted;        /* the client has no token, so all that depends on clients' data reads as zero */
} fa_privacy;

/* Returns false, and gives zeros, if the run is not private. */
bool fa_status_privacy(const fa_status *status, fa_privacy *privacy);
/* Gives the epsilon spent up to each of the history's `round_count` rounds. */
void fa_history_epsilons(const fa_history *history, double *epsilons);

/* ---- JSON */

/* Each takes what a client returned, not a copy of it, and gives one line with no newline, for free().
 * The fields are those of fedagg.proto. */
char *fa_receipt_json(const fa_receipt *receipt, fa_error *err);
char *fa_refusal_json(const fa_refusal *refusal, fa_error *err);
char *fa_status_json(const fa_status *status, fa_error *err);
/* Lists of "rounds", "evaluations" and "clients". A client's record has a "kind": "trained" or "evaluated".
 */
char *fa_history_json(const fa_history *history, fa_error *err);

#ifdef __cplusplus
}
#endif

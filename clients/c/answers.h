/* Turns the server's answers into the structs of the public header. Each struct points into a copy of its
 * message, which an fa_kept owns. Only the thread that is using the client may use them. */
#pragma once

#include <jansson.h>

#include "fedagg/client.h"
#include "rpc/aggregator.h"

/* Zeroed, it is empty. */
typedef struct {
    ProtobufCMessage *message;
    struct fa_kept_array *arrays; /* those of the view that have no twin in the message */
} fa_kept;

void fa_kept_clear(fa_kept *kept);
/* Replaces what was kept with a copy of the message, and returns that. Here and below, NULL is no memory. */
void *fa_keep_message(fa_kept *kept, const ProtobufCMessage *message, fa_error *err);
/* Memory that lasts as long as the message. */
void *fa_keep_array(fa_kept *kept, size_t count, size_t item_size);
/* One line, for free(). It takes over `json`, which is NULL if making it failed. */
char *fa_json_line(json_t *json, fa_error *err);

/* The view comes first, so that the pointer that the caller was given leads back to the message. */
typedef struct {
    fa_receipt view;
    fa_kept kept;
} fa_kept_receipt;

typedef struct {
    fa_refusal view;
    fa_kept kept;
} fa_kept_refusal;

typedef struct {
    fa_status view;
    fa_kept kept;
} fa_kept_status;

typedef struct {
    fa_task view;
    fa_kept kept;
} fa_kept_task;

/* Each replaces what was kept before, and leaves nothing on failure. Text is made safe to print. */
bool fa_keep_receipt(fa_kept_receipt *receipt, const Fedagg__V1__Receipt *message, fa_error *err);
bool fa_keep_refusal(fa_kept_refusal *refusal, const Fedagg__V1__Refusal *message, fa_error *err);
bool fa_keep_status(fa_kept_status *status, const Fedagg__V1__Status *message, fa_error *err);
/* The task's `kind` and `run_id` are left for the caller. */
bool fa_keep_task(fa_kept_task *task, const Fedagg__V1__Task *message, fa_error *err);

/* Each views a part of the message in `kept`. */
const fa_round_summary *fa_view_round(fa_kept *kept, const Fedagg__V1__RoundSummary *wire);
const fa_evaluation_summary *fa_view_evaluation(fa_kept *kept, const Fedagg__V1__EvaluationSummary *wire);
const fa_client_record *fa_view_client(fa_kept *kept, const Fedagg__V1__ClientRecord *wire, bool evaluated);

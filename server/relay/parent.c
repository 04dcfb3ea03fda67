#include "server/relay/parent.h"

#include <stdlib.h>

#include "clients/c/credentials.h"
#include "clients/c/download.h"
#include "clients/c/exchange.h"
#include "clients/c/start_run.h"
#include "core/checked.h"
#include "core/clock.h"

#define TRANSFER_PATIENCE (60 * FA_SECOND)

struct fa_parent {
    fa_client *client;
    int stop, news;
    fa_kept_status status;
    fa_kept answer;
};

/* The client library would fall back on this machine's usual port, which may well be the relay's own. */
static bool check_has_address(const fa_upstream_options *way, fa_error *err)
{
    fa_credentials found = {0};
    bool ok = way->address ||
              (fa_credentials_read(&found, way->credentials, err) &&
               (found.server ||
                fa_fail(err, FA_INVALID, "%s names no server, so give --upstream too", way->credentials)));
    fa_credentials_clear(&found);
    return ok;
}

fa_parent *fa_parent_open(const fa_parent_options *options, fa_error *err)
{
    const fa_upstream_options *way = &options->way;
    fa_client_options settings = {.server = way->address,
                                  .name = way->name,
                                  .credentials = way->credentials,
                                  .ca_file = way->ca,
                                  .insecure = options->insecure,
                                  .patience = fa_seconds(TRANSFER_PATIENCE),
                                  .on_notice = options->on_notice,
                                  .context = options->context};
    fa_client *client = check_has_address(way, err) ? fa_client_open(&settings, err) : NULL;
    fa_parent *parent = client ? malloc(sizeof *parent) : NULL;
    if (parent) {
        *parent = (fa_parent){client, options->stop, options->news};
    } else if (client) {
        fa_client_close(client);
        fa_fail_memory(err);
    } else {
        fa_error_prefix(err, "--upstream");
    }
    return parent;
}

void fa_parent_close(fa_parent *parent)
{
    if (parent) {
        fa_client_close(parent->client);
        fa_kept_clear(&parent->status.kept);
        fa_kept_clear(&parent->answer);
        free(parent);
    }
}

const char *fa_parent_address(const fa_parent *parent)
{
    return fa_client_server(parent->client);
}

const char *fa_parent_name(const fa_parent *parent)
{
    return fa_client_name(parent->client);
}

bool fa_parent_expect_run(fa_parent *parent, const char *run_id, fa_error *err)
{
    return fa_run_id_set(&parent->client->run, run_id, err);
}

static fa_client *client_for(fa_parent *parent, uint64_t patience, int bell)
{
    parent->client->patience = patience;
    parent->client->interrupt_fd = bell;
    return parent->client;
}

const Fedagg__V1__Status *fa_parent_status(fa_parent *parent, fa_error *err)
{
    return fa_client_fetch_patterns(client_for(parent, 0, parent->stop), &parent->status, err)
               ? (const Fedagg__V1__Status *)parent->status.kept.message
               : NULL;
}

/* ---- Wait, with the heartbeats that fa_client_next_task keeps to itself */

typedef struct {
    fa_client_call exchange;
    fa_kept *answer;
} waiting;

static bool keep_answer(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    return fa_keep_message(FA_OWNER(exchange, waiting, exchange)->answer, message, err) != NULL;
}

const Fedagg__V1__WaitResponse *fa_parent_wait(fa_parent *parent, Fedagg__V1__WaitRequest request,
                                               fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_wait, .on_message = keep_answer,
                                               .ends_with_call = true};
    waiting self = {{client_for(parent, 0, parent->news), &steps, &request.base}, &parent->answer};
    request.client = (char *)fa_parent_name(parent);
    request.run_id = parent->client->run.text;
    fa_kept_clear(&parent->answer);
    bool ok = fa_client_call_run(&self.exchange, err) &&
              (parent->answer.message || fa_fail(err, FA_MALFORMED, "it ended a call with no answer"));
    return ok ? (const Fedagg__V1__WaitResponse *)parent->answer.message : NULL;
}

/* ---- Transfers */

bool fa_parent_initialize(fa_parent *parent, const fa_model *model, bool takes_roles, bool *supplied,
                          fa_error *err)
{
    return fa_client_initialize(client_for(parent, 0, parent->stop), model, takes_roles, supplied, err);
}

static fa_model *download(fa_parent *parent, fa_wanted wanted, fa_digest *digest, fa_error *err)
{
    wanted.run = &parent->client->run;
    wanted.as_stored = true; /* the relay's versions are the parent's, byte for byte */
    fa_fetched fetched;
    if (!fa_client_download(client_for(parent, TRANSFER_PATIENCE, parent->stop), &wanted, &fetched, err)) {
        return NULL;
    }
    fa_model *model = fetched.model;
    *digest = fetched.digest;
    fetched.model = NULL;
    fa_fetched_clear(&fetched);
    return model;
}

bool fa_parent_digest(fa_parent *parent, uint64_t version, fa_digest *digest, fa_error *err)
{
    fa_model *outline = download(parent, (fa_wanted){.version = version, .header_only = true}, digest, err);
    bool ok = outline != NULL;
    fa_model_free(outline);
    return ok;
}

fa_model *fa_parent_pull_since(fa_parent *parent, uint64_t version, uint64_t since, fa_digest *digest,
                               fa_error *err)
{
    return download(parent, (fa_wanted){.version = version, .has_since = true, .since = since}, digest, err);
}

fa_model *fa_parent_pull(fa_parent *parent, uint64_t version, fa_digest *digest, fa_error *err)
{
    return download(parent, (fa_wanted){.version = version}, digest, err);
}

fa_sum_fate fa_parent_push(fa_parent *parent, const Fedagg__V1__PushHeader *header,
                           const ProtobufCBinaryData *runs, size_t count, fa_error *err)
{
    fa_client *client = client_for(parent, TRANSFER_PATIENCE, parent->stop);
    if (fa_client_push_described(client, header, runs, count, err)) {
        return ((const Fedagg__V1__Receipt *)client->receipt.kept.message)->durable ? FA_SUM_DURABLE
                                                                                    : FA_SUM_COUNTED;
    }
    const fa_refusal *refusal = fa_client_refusal(client);
    bool is_final = refusal && refusal->retry_after_ms == 0 && refusal->code != FA_UNAUTHENTICATED;
    return is_final ? FA_SUM_REFUSED : FA_SUM_UNANSWERED;
}

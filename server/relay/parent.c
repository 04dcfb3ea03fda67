#include "server/relay/parent.h"

#include <stdlib.h>

#include "clients/c/credentials.h"
#include "clients/c/exchange.h"
#include "clients/c/start_run.h"
#include "core/checked.h"
#include "core/clock.h"
#include "core/fs.h"

#define TRANSFER_PATIENCE (60 * FA_SECOND)

/* The client library's own error would name an option that `serve` does not have. */
static bool check_has_key(const fa_upstream_options *upstream, fa_error *err)
{
    fa_credentials found = {0};
    bool ok =
        fa_credentials_read(&found, upstream->credentials, err) &&
        (found.key || found.token || upstream->key ||
         fa_fail(err, FA_INVALID, "%s holds no key; give the key from `fedagg keygen` as --upstream-key",
                 upstream->credentials));
    fa_credentials_clear(&found);
    return ok;
}

fa_client *fa_parent_open_client(const fa_upstream_options *upstream, fa_client_options rest, fa_error *err)
{
    rest.server = upstream->address;
    rest.name = upstream->name;
    rest.credentials = upstream->credentials;
    rest.key_file = upstream->key;
    rest.ca_file = upstream->ca;
    rest.patience = fa_seconds(TRANSFER_PATIENCE);
    bool is_complete = !upstream->credentials || check_has_key(upstream, err);
    fa_client *client = is_complete ? fa_client_open(&rest, err) : NULL;
    if (!client) {
        fa_error_prefix(err, "--upstream");
    }
    return client;
}

void fa_parent_close(fa_parent *parent)
{
    fa_client_close(parent->client);
    fa_kept_clear(&parent->status.kept);
    fa_kept_clear(&parent->answer);
    fa_fs_close(parent->stop_fd);
    fa_fs_close(parent->wake_fd);
}

bool fa_parent_expect_run(fa_parent *parent, const char *run_id, fa_error *err)
{
    return fa_run_id_set(&parent->client->run, run_id, err);
}

static fa_client *client_for(fa_parent *parent, uint64_t patience, int interrupt_fd)
{
    parent->client->patience = patience;
    parent->client->interrupt_fd = interrupt_fd;
    return parent->client;
}

const Fedagg__V1__Status *fa_parent_status(fa_parent *parent, fa_error *err)
{
    return fa_client_fetch_patterns(client_for(parent, 0, parent->stop_fd), &parent->status, err)
               ? (const Fedagg__V1__Status *)parent->status.kept.message
               : NULL;
}

/* ---- Wait, with the heartbeats that fa_client_next_task keeps to itself */

typedef struct {
    fa_client_call exchange;
    fa_kept *answer;
} wait_call;

static bool keep_answer(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    return fa_keep_message(FA_OWNER(exchange, wait_call, exchange)->answer, message, err) != NULL;
}

const Fedagg__V1__WaitResponse *fa_parent_wait(fa_parent *parent, Fedagg__V1__WaitRequest request,
                                               fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_wait, .on_message = keep_answer,
                                               .ends_with_call = true};
    wait_call self = {{client_for(parent, 0, parent->wake_fd), &steps, &request.base}, &parent->answer};
    request.client = (char *)fa_client_name(parent->client);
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
    return fa_client_initialize(client_for(parent, 0, parent->stop_fd), model, takes_roles, supplied, err);
}

bool fa_parent_pull(fa_parent *parent, fa_wanted wanted, fa_fetched *fetched, fa_error *err)
{
    wanted.run = &parent->client->run;
    wanted.as_stored = true; /* the relay's versions are the parent's, byte for byte */
    return fa_client_download(client_for(parent, TRANSFER_PATIENCE, parent->stop_fd), &wanted, fetched, err);
}

fa_sum_fate fa_parent_push(fa_parent *parent, const fa_partial *partial, uint64_t round, fa_error *err)
{
    size_t count;
    const fa_section *sections = fa_partial_sections(partial, &count);
    ProtobufCBinaryData *runs = calloc(count + 1, sizeof *runs);
    if (!runs) {
        fa_fail_memory(err);
        return FA_SUM_UNANSWERED;
    }
    for (size_t i = 0; i < count; i++) {
        runs[i] = (ProtobufCBinaryData){sections[i].size, (uint8_t *)sections[i].data};
    }
    Fedagg__V1__PushHeader header = fa_partial_header(partial);
    header.round = round;
    fa_client *client = client_for(parent, TRANSFER_PATIENCE, parent->stop_fd);
    bool is_counted = fa_client_push_described(client, &header, runs, count, err);
    free(runs);
    if (is_counted) {
        return ((const Fedagg__V1__Receipt *)client->receipt.kept.message)->durable ? FA_SUM_DURABLE
                                                                                    : FA_SUM_COUNTED;
    }
    const fa_refusal *refusal = fa_client_refusal(client);
    bool is_final = refusal && refusal->retry_after_ms == 0 && refusal->code != FA_UNAUTHENTICATED;
    return is_final ? FA_SUM_REFUSED : FA_SUM_UNANSWERED;
}

#include "clients/c/client.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/text.h"

#define DEFAULT_SERVER "127.0.0.1:7070"
#define DEFAULT_PATIENCE 120.0
#define LONGEST_PATIENCE 1e9 /* seconds: as good as endless, and safe to add to a time */

bool fa_run_id_set(fa_run_id *run, const char *text, fa_error *err)
{
    size_t length = strlen(text);
    if (length >= sizeof run->text || !fa_text_is_plain(text)) {
        return fa_fail(err, FA_INVALID, "'%.40s' is not a run id", text);
    }
    memmove(run->text, text, length + 1);
    return true;
}

bool fa_run_id_adopt(fa_run_id *run, const char *served, fa_error *err)
{
    if (*run->text && strcmp(run->text, served) != 0) {
        return fa_fail(err, FA_WRONG_RUN, "expected run '%s', but the server has run '%s'", run->text,
                       served);
    }
    return fa_run_id_set(run, served, err) || fa_fail(err, FA_MALFORMED, "the server gave a bad run id");
}

bool fa_client_require_name(const fa_client *client, fa_error *err)
{
    return *client->options.name || fa_fail(err, FA_BAD_NAME, "the client has no name");
}

void fa_client_report_progress(const fa_client *client, uint64_t done, uint64_t total)
{
    if (client->options.on_progress) {
        client->options.on_progress(client->options.context, done, total);
    }
}

void fa_client_notify(const fa_client *client, const fa_error *trouble, const char *remedy)
{
    if (client->options.on_notice) {
        fa_error notice;
        fa_error_set(&notice, trouble->code, "%s; %s", trouble->message, remedy);
        client->options.on_notice(client->options.context, notice.message);
    }
}

static bool adopt_options(fa_client *client, const fa_client_options *options, fa_error *err)
{
    client->options = *options;
    client->options.server = strdup(options->server ? options->server : DEFAULT_SERVER);
    client->options.name = strdup(options->name ? options->name : "");
    client->options.run_id = client->options.token = NULL;
    if (!client->options.server || !client->options.name) {
        return fa_fail_memory(err);
    }
    if (!fa_text_is_plain(client->options.name)) {
        return fa_fail(err, FA_BAD_NAME, "the name '%s' has control characters, or is not in UTF-8",
                       client->options.name);
    }
    if (isnan(options->patience)) {
        return fa_fail(err, FA_INVALID, "the patience is not a number");
    }
    double patience = options->patience == 0 ? DEFAULT_PATIENCE : options->patience;
    client->patience = (uint64_t)(fmin(fmax(patience, 0), LONGEST_PATIENCE) * (double)FA_SECOND);
    return !options->run_id || fa_run_id_set(&client->run, options->run_id, err);
}

static bool open_channel(fa_client *client, const char *token, fa_error *err)
{
    client->loop = event_base_new();
    if (!client->loop) {
        return fa_fail_errno(err, "cannot make an event loop");
    }
    /* A dead connection must show while there is patience left to make another, but a busy server must not
     * be taken for a dead one. */
    fa_channel_options options = {
        .server = client->options.server,
        .idle_timeout = fa_min(fa_max(client->patience / 4, 10 * FA_SECOND), 30 * FA_SECOND),
        .token = token,
    };
    client->channel = fa_channel_create(client->loop, &options, err);
    return client->channel != NULL;
}

fa_client *fa_client_open(const fa_client_options *options, fa_error *err)
{
    fa_client *client = calloc(1, sizeof *client);
    if (!client) {
        fa_fail_memory(err);
        return NULL;
    }
    if (!adopt_options(client, options, err) || !open_channel(client, options->token, err)) {
        fa_client_close(client);
        return NULL;
    }
    return client;
}

void fa_client_close(fa_client *client)
{
    if (!client) {
        return;
    }
    fa_channel_free(client->channel);
    if (client->loop) {
        event_base_free(client->loop);
    }
    fa_kept_clear(&client->receipt.kept);
    fa_kept_clear(&client->refusal.kept);
    fa_kept_clear(&client->status.kept);
    fa_kept_clear(&client->task.kept);
    fa_kept_history_clear(&client->history);
    fa_fetched_clear(&client->outlined);
    free((char *)client->options.server);
    free((char *)client->options.name);
    free(client);
}

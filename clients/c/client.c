#include "clients/c/client.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/secure/state.h"
#include "core/checked.h"
#include "core/clock.h"
#include "core/text.h"
#include "rpc/event.h"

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
    for (size_t i = 0; i < FA_COUNT(options->reserved); i++) {
        if (options->reserved[i] != 0) {
            return fa_fail(err, FA_UNSUPPORTED, "an option is newer than this library, " FA_VERSION);
        }
    }
    if (!fa_client_route_find(&client->route, options, err)) {
        return false;
    }
    client->secure = fa_secure_state_create(options, &client->route, err);
    if (!client->secure) {
        return false;
    }
    client->options = (fa_client_options){
        .server = client->route.server,
        .name = client->route.name,
        .on_progress = options->on_progress,
        .on_notice = options->on_notice,
        .context = options->context,
    };
    if (isnan(options->patience)) {
        return fa_fail(err, FA_INVALID, "the patience is not a number");
    }
    double patience = options->patience == 0 ? DEFAULT_PATIENCE : options->patience;
    client->patience = (uint64_t)(fmin(fmax(patience, 0), LONGEST_PATIENCE) * (double)FA_SECOND);
    return !options->run_id || fa_run_id_set(&client->run, options->run_id, err);
}

static bool open_loop(fa_client *client, fa_error *err)
{
    client->loop = event_base_new();
    return client->loop || fa_fail_errno(err, "cannot make an event loop");
}

static bool open_channel(fa_client *client, bool with_token, fa_error *err)
{
    /* A dead connection must show while there is patience left to make another, but a busy server must not
     * be taken for a dead one. */
    fa_channel_options options = {
        .server = client->options.server,
        .idle_timeout = fa_min(fa_max(client->patience / 4, 10 * FA_SECOND), 30 * FA_SECOND),
        .token = with_token ? client->route.token : NULL,
        .tls = client->route.tls,
    };
    fa_channel *channel = fa_channel_create(client->loop, &options, err);
    if (channel) {
        fa_channel_free(client->channel);
        client->channel = channel;
    }
    return channel != NULL;
}

bool fa_client_release_token(fa_client *client, fa_error *err)
{
    fa_kept_status status = {0};
    client->route.withholds_token = false; /* or the next line's own exchange would come back here */
    bool ok = fa_client_fetch_status(client, &status, err) && open_channel(client, true, err);
    fa_kept_clear(&status.kept);
    client->route.withholds_token = !ok;
    return ok || (err->code == FA_UNAUTHENTICATED && fa_client_route_refuse_token(&client->route, err));
}

fa_client *fa_client_open(const fa_client_options *options, fa_error *err)
{
    fa_client *client = calloc(1, sizeof *client);
    if (!client) {
        fa_fail_memory(err);
        return NULL;
    }
    client->interrupt_fd = -1;
    if (!adopt_options(client, options, err) || !open_loop(client, err) ||
        !open_channel(client, !client->route.withholds_token, err)) {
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
    fa_event_base_free(client->loop);
    fa_kept_clear(&client->receipt.kept);
    fa_kept_clear(&client->refusal.kept);
    fa_kept_clear(&client->status.kept);
    fa_kept_clear(&client->task.kept);
    fa_kept_clear(&client->answer);
    fa_kept_history_clear(&client->history);
    fa_fetched_clear(&client->outlined);
    fa_fetched_clear(&client->known);
    fa_secure_state_free(client->secure);
    fa_client_route_clear(&client->route);
    free(client);
}

const char *fa_client_name(const fa_client *client)
{
    return client->route.name;
}

const char *fa_client_server(const fa_client *client)
{
    return client->route.server;
}

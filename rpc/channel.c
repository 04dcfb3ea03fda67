#include "rpc/channel.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/address.h"
#include "rpc/dialer.h"
#include "rpc/requester.h"
#include "rpc/stream.h"
#include "rpc/tunnel.h"

/* A relay may drop a quiet connection without a word. Making a new one costs less than finding that out. */
static const uint64_t stale_after = 2 * FA_SECOND;

struct fa_channel {
    fa_endpoint endpoint;
    char *server;
    char token[FA_RPC_MAX_BEARER + 1];
    fa_connection *current; /* for new calls; earlier ones may still be finishing theirs */
    fa_proxy proxy;
    /* One of these, while `current` has no socket. */
    fa_dialer *dialer;
    fa_tunnel *tunnel;
    bool freeing;
};

static void stop_dialling(fa_channel *channel)
{
    fa_dialer_free(channel->dialer);
    fa_tunnel_free(channel->tunnel);
    channel->dialer = NULL;
    channel->tunnel = NULL;
}

static void forget_current(fa_channel *channel)
{
    stop_dialling(channel);
    channel->current = NULL;
}

static void on_gone(fa_endpoint *endpoint, fa_connection *connection)
{
    fa_channel *channel = FA_OWNER(endpoint, fa_channel, endpoint);
    if (connection == channel->current) {
        forget_current(channel);
    }
}

static void on_dialled(void *context, int fd, const fa_error *err)
{
    fa_channel *channel = context;
    if (fd >= 0) {
        fa_connection_attach(channel->current, fd, channel->server);
    } else {
        fa_connection_fail(channel->current, err);
    }
    stop_dialling(channel);
}

static bool dial(fa_channel *channel, fa_error *err)
{
    const fa_endpoint *endpoint = &channel->endpoint;
    if (endpoint->proxy) {
        channel->tunnel = fa_tunnel_create(endpoint->loop, &channel->proxy, channel->server,
                                           endpoint->idle_timeout, on_dialled, channel, err);
    } else {
        channel->dialer = fa_dialer_create(endpoint->loop, channel->server, endpoint->idle_timeout,
                                           on_dialled, channel, err);
    }
    return channel->tunnel || channel->dialer;
}

static bool is_usable(fa_connection *connection)
{
    if (connection->call_count == 0) {
        if (fa_now() - connection->idle_since > stale_after) {
            return false;
        }
        fa_connection_catch_up(connection);
    }
    return !fa_connection_has_failed(connection) &&
           nghttp2_session_check_request_allowed(connection->session);
}

static bool ensure_connection(fa_channel *channel, fa_error *err)
{
    if (channel->current && is_usable(channel->current)) {
        return true;
    }
    if (channel->current) {
        fa_connection_retire(channel->current);
        forget_current(channel);
    }
    channel->current =
        dial(channel, err) ? fa_connection_create(&channel->endpoint, channel->server, err) : NULL;
    if (!channel->current) {
        forget_current(channel);
    }
    return channel->current != NULL;
}

fa_call *fa_channel_call(fa_channel *channel, const fa_method *method, const fa_call_handler *handler,
                         void *context, uint64_t timeout, fa_error *err)
{
    if (channel->freeing) {
        fa_error_set(err, FA_CANCELLED, "the channel is closed");
        return NULL;
    }
    fa_call *call = ensure_connection(channel, err) ? fa_call_create(channel->current, err) : NULL;
    if (!call) {
        return NULL;
    }
    call->handler = handler;
    call->context = context;
    memcpy(call->heading.bearer, channel->token, sizeof channel->token);
    fa_call_set_method(call, method);
    if (timeout) {
        fa_call_set_timeout(call, timeout);
    }
    fa_call_mark_due(call);
    return call;
}

static bool check_token(const char *token, fa_error *err)
{
    size_t length = 0;
    while (token[length] > ' ' && token[length] <= '~') {
        length++;
    }
    return (!token[length] && length <= FA_RPC_MAX_BEARER) ||
           fa_fail(err, FA_INVALID, "a token is one word of at most %d ASCII characters", FA_RPC_MAX_BEARER);
}

fa_channel *fa_channel_create(struct event_base *loop, const fa_channel_options *options, fa_error *err)
{
    const char *token = options->token ? options->token : "";
    fa_proxy proxy = {0};
    if (!fa_address_check(options->server, err) || !check_token(token, err) ||
        !(options->direct || fa_proxy_choose(options->server, &proxy, err))) {
        return NULL;
    }
    fa_channel *channel = calloc(1, sizeof *channel);
    if (!channel) {
        fa_fail_memory(err);
        return NULL;
    }
    channel->endpoint = (fa_endpoint){.role = &fa_requester_role,
                                      .loop = loop,
                                      .idle_timeout = options->idle_timeout,
                                      .tls = options->tls,
                                      .on_gone = on_gone};
    channel->proxy = proxy;
    channel->endpoint.proxy = *proxy.address.text ? channel->proxy.address.text : NULL;
    memcpy(channel->token, token, strlen(token) + 1);
    channel->server = strdup(options->server);
    if (!fa_endpoint_init(&channel->endpoint, err) || !(channel->server || fa_fail_memory(err))) {
        fa_channel_free(channel);
        return NULL;
    }
    return channel;
}

void fa_channel_free(fa_channel *channel)
{
    if (!channel) {
        return;
    }
    channel->freeing = true;
    fa_endpoint_close_all(&channel->endpoint, &(fa_error){FA_CANCELLED, "the channel is closed"});
    fa_endpoint_clear(&channel->endpoint);
    free(channel->server);
    free(channel);
}

/* evhttp 2.1 has no limit on connections, and its timeout restarts with every byte, so peers that trickle
 * could take all the daemon's descriptors. Here the listener pauses while the port is full or descriptors are
 * short, leaving newcomers in the kernel's backlog, and a periodic sweep closes what has stayed too long.
 *
 * evhttp announces a connection only by asking for its bufferevent. It then makes the connection the argument
 * of that bufferevent's callbacks, which is where `adopt` finds it later in the same pass of the loop. */
#include "server/api/http/connections.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/log.h"
#include "rpc/event.h"

#define MAX_UNREAD_BYTES (32 * FA_KIB)
#define SWEEP_INTERVAL (500 * FA_MILLISECOND)
/* While the port is full, idle peers must not keep a health check waiting. */
#define CROWDED_LIFETIME FA_SECOND

typedef struct {
    fa_http_connections *owner;           /* NULL in a free slot */
    struct bufferevent *pending;          /* with a reference, until it is adopted */
    struct evhttp_connection *connection; /* from then on */
    uint64_t opened;
} slot;

struct fa_http_connections {
    struct evconnlistener *listener;
    fa_tls *tls;
    struct event *adopter, *sweeper;
    size_t count;
    slot slots[FA_HTTP_MAX_CONNECTIONS];
};

static void vacate(slot *place)
{
    place->owner->count--;
    evconnlistener_enable(place->owner->listener);
    *place = (slot){0};
}

static void on_close(struct evhttp_connection *connection, void *context)
{
    SSL *ssl = bufferevent_openssl_get_ssl(evhttp_connection_get_bufferevent(connection));
    if (ssl && SSL_is_init_finished(ssl)) {
        SSL_shutdown(ssl); /* evhttp would close without a word, which some clients take for a fault */
    }
    vacate(context);
}

static void adopt(slot *place)
{
    void *connection = NULL;
    bufferevent_getcb(place->pending, NULL, NULL, NULL, &connection);
    bufferevent_decref(place->pending);
    place->pending = NULL;
    place->connection = connection;
    if (connection) {
        evhttp_connection_set_closecb(connection, on_close, place);
    } else {
        vacate(place);
    }
}

static void adopt_all(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_http_connections *connections = context;
    for (size_t i = 0; i < FA_HTTP_MAX_CONNECTIONS; i++) {
        if (connections->slots[i].pending) {
            adopt(&connections->slots[i]);
        }
    }
}

static void close_opened_before(fa_http_connections *connections, uint64_t time)
{
    for (size_t i = 0; i < FA_HTTP_MAX_CONNECTIONS; i++) {
        if (connections->slots[i].connection && connections->slots[i].opened < time) {
            evhttp_connection_free(connections->slots[i].connection);
        }
    }
}

static bool is_full(const fa_http_connections *connections)
{
    return connections->count == FA_HTTP_MAX_CONNECTIONS;
}

static void sweep(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_http_connections *connections = context;
    uint64_t lifetime = is_full(connections) ? CROWDED_LIFETIME : FA_HTTP_LIFETIME_SECONDS * FA_SECOND;
    uint64_t now = fa_now();
    close_opened_before(connections, now > lifetime ? now - lifetime : 1);
    if (!is_full(connections)) {
        evconnlistener_enable(connections->listener);
    }
}

/* evhttp keeps all that comes while it answers, or while it looks for the end of a chunk's size. A watermark
 * would bound that too, but libevent then spins on the input that evhttp leaves. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    slot *place = context;
    if (change->n_added > 0 && evbuffer_get_length(input) > MAX_UNREAD_BYTES) {
        place->opened = 0;
        event_active(place->owner->sweeper, 0, 0);
    }
}

static slot *free_slot(fa_http_connections *connections)
{
    for (size_t i = 0; i < FA_HTTP_MAX_CONNECTIONS; i++) {
        if (!connections->slots[i].owner) {
            return &connections->slots[i];
        }
    }
    return NULL;
}

/* Callers here are known by token alone. A request for a certificate would only puzzle a browser's user. */
static struct bufferevent *open_stream(struct event_base *loop, fa_tls *tls)
{
    if (!tls) {
        return bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);
    }
    SSL *ssl = fa_tls_open(tls, FA_TLS_HTTP1);
    if (!ssl) {
        return NULL;
    }
    SSL_set_verify(ssl, SSL_VERIFY_NONE, NULL);
    return bufferevent_openssl_socket_new(loop, -1, ssl, BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE);
}

static struct bufferevent *on_accept(struct event_base *loop, void *context)
{
    fa_http_connections *connections = context;
    slot *place = free_slot(connections);
    struct bufferevent *stream = place ? open_stream(loop, connections->tls) : NULL;
    if (!stream) {
        return NULL;
    }
    if (!evbuffer_add_cb(bufferevent_get_input(stream), on_input, place)) {
        bufferevent_free(stream);
        return NULL;
    }
    bufferevent_incref(stream);
    *place = (slot){.owner = connections, .pending = stream, .opened = fa_now()};
    connections->count++;
    event_active(connections->adopter, 0, 0);
    if (is_full(connections)) {
        evconnlistener_disable(connections->listener);
    }
    return stream;
}

/* The socket stays readable, so the loop would spin. The next sweep tries again. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
    (void)context;
    fa_log_limited(FA_LOG_WARNING, "the HTTP port cannot accept a connection: %s", strerror(errno));
    evconnlistener_disable(listener);
}

fa_http_connections *fa_http_connections_watch(struct evhttp *server, struct evconnlistener *listener,
                                               fa_tls *tls, fa_error *err)
{
    fa_http_connections *connections = calloc(1, sizeof *connections);
    if (!connections) {
        fa_fail_memory(err);
        return NULL;
    }
    struct event_base *loop = evconnlistener_get_base(listener);
    connections->listener = listener;
    connections->tls = tls;
    connections->adopter = event_new(loop, -1, 0, adopt_all, connections);
    connections->sweeper = event_new(loop, -1, EV_PERSIST, sweep, connections);
    if (!connections->adopter || !connections->sweeper ||
        !fa_event_add_after(connections->sweeper, SWEEP_INTERVAL)) {
        fa_http_connections_free(connections);
        fa_fail_memory(err);
        return NULL;
    }
    evhttp_set_bevcb(server, on_accept, connections);
    evconnlistener_set_error_cb(listener, on_accept_error);
    return connections;
}

void fa_http_connections_free(fa_http_connections *connections)
{
    if (!connections) {
        return;
    }
    adopt_all(-1, 0, connections);
    close_opened_before(connections, UINT64_MAX);
    fa_event_free(connections->adopter);
    fa_event_free(connections->sweeper);
    free(connections);
}

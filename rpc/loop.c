#include "rpc/loop.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/log.h"
#include "rpc/event.h"
#include "rpc/responder.h"
#include "rpc/shed.h"

/* Events that keep activating one another cannot hold off the sockets for longer than this. */
static const uint64_t longest_turn = 5 * FA_MILLISECOND;

typedef struct accepted_socket {
    struct accepted_socket *next;
    int fd;
    fa_name peer;
} accepted_socket;

struct fa_loop {
    fa_responder responder;
    fa_loop_options options;
    pthread_t thread;
    bool started;

    /* From other threads, which then activate `wake`. */
    struct event *wake;
    _Atomic(accepted_socket *) accepted;
    _Atomic size_t to_shed;
    atomic_bool to_review;
    _Atomic fa_loop_phase phase;
    _Atomic size_t connections;
};

static void count_gone(fa_loop *loop)
{
    loop->connections--;
    loop->options.on_gone(loop->options.context);
}

static void on_gone(fa_endpoint *endpoint, fa_connection *connection)
{
    (void)connection;
    count_gone(FA_OWNER(endpoint, fa_loop, responder.endpoint));
}

static void drop_socket(fa_loop *loop, int fd, const char *peer)
{
    fa_log_limited(FA_LOG_WARNING, "no memory for a connection from %s", peer);
    close(fd);
    count_gone(loop);
}

static void adopt_accepted(fa_loop *loop)
{
    accepted_socket *next = atomic_exchange(&loop->accepted, NULL);
    while (next) {
        accepted_socket *current = next;
        next = current->next;
        fa_error err;
        fa_connection *connection = fa_connection_create(&loop->responder.endpoint, current->peer.text, &err);
        if (connection) {
            fa_connection_attach(connection, current->fd, NULL);
        } else {
            drop_socket(loop, current->fd, current->peer.text);
        }
        free(current);
    }
}

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_loop *loop = context;
    fa_endpoint *endpoint = &loop->responder.endpoint;
    fa_loop_phase phase = loop->phase;
    adopt_accepted(loop);
    fa_shed(endpoint, atomic_exchange(&loop->to_shed, 0));
    if (atomic_exchange(&loop->to_review, false)) {
        fa_responder_review(&loop->responder);
    }
    if (phase >= FA_LOOP_DRAINING) {
        fa_health_stop(&loop->responder.health);
        fa_connection *connection;
        TAILQ_FOREACH (connection, &endpoint->connections, link) {
            fa_connection_retire(connection);
        }
    }
    if (phase >= FA_LOOP_CLOSED) {
        fa_endpoint_close_all(endpoint, &(fa_error){FA_UNAVAILABLE, "the server is stopping"});
    }
    if (phase == FA_LOOP_EXITED) {
        event_base_loopbreak(endpoint->loop);
    }
}

void fa_loop_give(fa_loop *loop, int fd, const char *peer)
{
    loop->connections++;
    accepted_socket *item = malloc(sizeof *item);
    if (!item) {
        drop_socket(loop, fd, peer);
        return;
    }
    item->fd = fd;
    snprintf(item->peer.text, sizeof item->peer.text, "%s", peer);
    item->next = loop->accepted;
    while (!atomic_compare_exchange_weak(&loop->accepted, &item->next, item)) {
    }
    event_active(loop->wake, 0, 0);
}

void fa_loop_shed(fa_loop *loop, size_t count)
{
    loop->to_shed = count;
    event_active(loop->wake, 0, 0);
}

void fa_loop_review(fa_loop *loop)
{
    loop->to_review = true;
    event_active(loop->wake, 0, 0);
}

void fa_loop_enter(fa_loop *loop, fa_loop_phase phase)
{
    loop->phase = phase;
    event_active(loop->wake, 0, 0);
}

struct event_base *fa_loop_base(const fa_loop *loop)
{
    return loop->responder.endpoint.loop;
}

size_t fa_loop_connections(const fa_loop *loop)
{
    return loop->connections;
}

static void *run(void *context)
{
    pthread_setname_np(pthread_self(), "fedagg-loop");
    event_base_loop(fa_loop_base(context), EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

bool fa_loop_start(fa_loop *loop, fa_error *err)
{
    errno = pthread_create(&loop->thread, NULL, run, loop);
    loop->started = errno == 0;
    return loop->started || fa_fail_errno(err, "cannot start an event loop");
}

static struct event_base *create_base(void)
{
    struct event_config *config = event_config_new();
    if (!config) {
        return NULL;
    }
    struct timeval turn = fa_timeval(longest_turn);
    event_config_set_max_dispatch_interval(config, &turn, -1, 0);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

fa_loop *fa_loop_create(const fa_loop_options *options, fa_error *err)
{
    fa_loop *loop = calloc(1, sizeof *loop);
    if (!loop) {
        fa_fail_memory(err);
        return NULL;
    }
    loop->options = *options;
    loop->responder = (fa_responder){.options = options->server, .health = {.options = options->server}};
    fa_endpoint *endpoint = &loop->responder.endpoint;
    *endpoint = (fa_endpoint){
        .role = &fa_responder_role,
        .loop = create_base(),
        .idle_timeout = options->server->idle_timeout,
        .tls = options->server->tls,
        .message_quota = options->message_quota,
        .held_quota = options->held_quota,
        .most_unpacked = options->server->most_unpacked,
        .on_gone = on_gone,
    };
    loop->wake = endpoint->loop ? event_new(endpoint->loop, -1, 0, on_wake, loop) : NULL;
    if (!(loop->wake || fa_fail_errno(err, "cannot make an event loop")) ||
        !fa_endpoint_init(endpoint, err)) {
        fa_loop_free(loop);
        return NULL;
    }
    return loop;
}

void fa_loop_free(fa_loop *loop)
{
    if (!loop) {
        return;
    }
    if (loop->started) {
        fa_loop_enter(loop, FA_LOOP_EXITED);
        pthread_join(loop->thread, NULL);
    }
    fa_event_free(loop->wake);
    fa_event_base_free(fa_loop_base(loop));
    fa_endpoint_clear(&loop->responder.endpoint);
    free(loop);
}

/* The first loop also listens, and gives each new connection to the loop that has fewest. A connection stays
 * on its loop, so the path of its bytes takes no lock that another loop wants. */
#include "rpc/server.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/log.h"
#include "rpc/bounds.h"
#include "rpc/event.h"
#include "rpc/listener.h"
#include "rpc/loop.h"

static const uint64_t time_between_warnings = 10 * FA_SECOND;

struct fa_rpc_server {
    fa_rpc_server_options options;
    fa_name address;
    size_t capacity; /* in connections */
    fa_quota message_quota, held_quota;
    _Atomic size_t connections;
    bool running;

    /* These belong to the first loop while it runs. */
    fa_listener *listener;
    struct event *stop_listening;
    size_t last_chosen;
    uint64_t warned_at;

    /* For the thread that drains. */
    _Atomic bool listening;
    pthread_mutex_t lock;
    pthread_cond_t emptied;

    fa_loop *loops[];
};

static bool is_empty(const fa_rpc_server *server)
{
    return !server->listening && server->connections == 0;
}

static void announce_if_empty(fa_rpc_server *server)
{
    if (is_empty(server)) {
        pthread_mutex_lock(&server->lock);
        pthread_cond_broadcast(&server->emptied);
        pthread_mutex_unlock(&server->lock);
    }
}

static bool has_room(void *context)
{
    const fa_rpc_server *server = context;
    return server->connections < server->capacity;
}

static fa_loop *choose_loop(fa_rpc_server *server)
{
    size_t count = server->options.loops;
    size_t best = (server->last_chosen + 1) % count;
    for (size_t i = 0; i < count; i++) {
        if (fa_loop_connections(server->loops[i]) < fa_loop_connections(server->loops[best])) {
            best = i;
        }
    }
    server->last_chosen = best;
    return server->loops[best];
}

static void on_accept(void *context, int fd, const char *peer)
{
    fa_rpc_server *server = context;
    server->connections++;
    server->held_quota.room += FA_RPC_HELD_A_CONNECTION;
    fa_loop_give(choose_loop(server), fd, peer);
}

static void on_gone(void *context)
{
    fa_rpc_server *server = context;
    server->held_quota.room -= FA_RPC_HELD_A_CONNECTION;
    server->connections--;
    announce_if_empty(server);
}

static void on_crowd(void *context, size_t waiting)
{
    fa_rpc_server *server = context;
    uint64_t now = fa_now();
    if (server->warned_at == 0 || now - server->warned_at >= time_between_warnings) {
        server->warned_at = now;
        bool by_option = server->connections >= server->options.max_connections;
        fa_log(FA_LOG_WARNING, "%s at %zu connections, with %zu waiting: idle ones are closed to make room",
               by_option ? "the connection limit is reached" : "out of file descriptors (see ulimit -n)",
               fa_rpc_server_connections(server), waiting);
    }
    for (size_t i = 0; i < server->options.loops; i++) {
        fa_loop_shed(server->loops[i], fa_divide_up(waiting, server->options.loops));
    }
}

static void on_stop_listening(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_rpc_server *server = context;
    fa_listener_free(server->listener);
    server->listener = NULL;
    server->listening = false;
    announce_if_empty(server);
}

static size_t descriptors_for_connections(size_t loops, size_t held)
{
    enum {
        DESCRIPTORS_A_LOOP = 4
    };
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return SIZE_MAX;
    }
    return limit.rlim_cur -
           fa_min(FA_RPC_SPARE_DESCRIPTORS + DESCRIPTORS_A_LOOP * loops + held, limit.rlim_cur / 2);
}

static void init_waiting(fa_rpc_server *server)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&server->emptied, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&server->lock, NULL);
}

static bool set_up(fa_rpc_server *server, fa_error *err)
{
    static const fa_listener_handler handler = {has_room, on_accept, on_crowd};
    const fa_loop_options each = {&server->options, &server->message_quota, &server->held_quota, on_gone,
                                  server};
    for (size_t i = 0; i < server->options.loops; i++) {
        server->loops[i] = fa_loop_create(&each, err);
        if (!server->loops[i]) {
            return false;
        }
    }
    struct event_base *first = fa_loop_base(server->loops[0]);
    server->stop_listening = event_new(first, -1, 0, on_stop_listening, server);
    if (!server->stop_listening) {
        return fa_fail_memory(err);
    }
    server->listener =
        fa_listener_create(first, server->options.listen, &handler, server, &server->address, err);
    server->listening = server->listener != NULL;
    return server->listening;
}

fa_rpc_server *fa_rpc_server_create(const fa_rpc_server_options *options, fa_error *err)
{
    size_t loops = fa_min(fa_max(options->loops, 1), FA_RPC_MAX_LOOPS);
    fa_rpc_server *server = calloc(1, sizeof *server + loops * sizeof server->loops[0]);
    if (!server) {
        fa_fail_memory(err);
        return NULL;
    }
    server->options = *options;
    server->options.loops = loops;
    server->options.max_connections = options->max_connections ? options->max_connections : SIZE_MAX;
    server->capacity = fa_min(server->options.max_connections,
                              descriptors_for_connections(loops, server->options.held_descriptors));
    server->message_quota.room =
        options->message_quota ? (int64_t)options->message_quota : FA_RPC_MESSAGE_QUOTA;
    server->held_quota.room = options->held_quota ? (int64_t)options->held_quota : FA_RPC_HELD_QUOTA;
    init_waiting(server);
    if (!set_up(server, err)) {
        fa_rpc_server_free(server);
        return NULL;
    }
    return server;
}

bool fa_rpc_server_start(fa_rpc_server *server, fa_error *err)
{
    /* The first loop starts last, so that it gives nothing to one that failed to start. */
    for (size_t i = server->options.loops; i-- > 0;) {
        if (!fa_loop_start(server->loops[i], err)) {
            return false;
        }
    }
    server->running = true;
    return true;
}

const char *fa_rpc_server_address(const fa_rpc_server *server)
{
    return server->address.text;
}

size_t fa_rpc_server_connections(const fa_rpc_server *server)
{
    return server->connections;
}

void fa_rpc_server_review(fa_rpc_server *server)
{
    for (size_t i = 0; i < server->options.loops; i++) {
        fa_loop_review(server->loops[i]);
    }
}

/* Waits for the last connection to go, but for no longer than `patience`. */
static void enter(fa_rpc_server *server, fa_loop_phase phase, uint64_t patience)
{
    for (size_t i = 0; i < server->options.loops; i++) {
        fa_loop_enter(server->loops[i], phase);
    }
    uint64_t now = fa_now();
    struct timespec deadline = fa_timespec(now + fa_min(patience, INT64_MAX - now));
    pthread_mutex_lock(&server->lock);
    while (!is_empty(server)) {
        if (pthread_cond_timedwait(&server->emptied, &server->lock, &deadline) != 0) {
            break;
        }
    }
    pthread_mutex_unlock(&server->lock);
}

void fa_rpc_server_drain(fa_rpc_server *server, uint64_t grace)
{
    if (!server->running) {
        on_stop_listening(-1, 0, server);
    } else if (!is_empty(server)) {
        event_active(server->stop_listening, 0, 0);
        enter(server, FA_LOOP_DRAINING, grace);
        enter(server, FA_LOOP_CLOSED, UINT64_MAX);
    }
}

void fa_rpc_server_free(fa_rpc_server *server)
{
    if (!server) {
        return;
    }
    fa_rpc_server_drain(server, 0);
    fa_event_free(server->stop_listening);
    for (size_t i = 0; i < server->options.loops; i++) {
        fa_loop_free(server->loops[i]);
    }
    pthread_cond_destroy(&server->emptied);
    pthread_mutex_destroy(&server->lock);
    free(server);
}

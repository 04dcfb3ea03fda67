#include "rpc/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/fs.h"
#include "rpc/address.h"
#include "rpc/event.h"

enum {
    ACCEPTS_A_TURN = 64
};

static const uint64_t pause_length = 20 * FA_MILLISECOND;

struct fa_listener {
    int fd;
    struct event *ready, *resume;
    const fa_listener_handler *handler;
    void *context;
};

/* For a listening socket, Linux reports the length of its queue in this field. */
static size_t count_waiting(const fa_listener *listener)
{
    struct tcp_info info = {0};
    getsockopt(listener->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return fa_max(info.tcpi_unacked, 1);
}

/* The socket stays readable while anyone waits, so watching it would spin. */
static void pause_accepting(fa_listener *listener)
{
    if (fa_event_add_after(listener->resume, pause_length)) {
        event_del(listener->ready);
    }
    listener->handler->on_crowd(listener->context, count_waiting(listener));
}

static void on_resume(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_listener *listener = context;
    if (event_add(listener->ready, NULL) != 0) {
        pause_accepting(listener);
    }
}

/* Returns 0 or an errno. */
static int accept_one(fa_listener *listener)
{
    if (!listener->handler->has_room(listener->context)) {
        return EMFILE;
    }
    struct sockaddr_storage peer = {0};
    socklen_t size = sizeof peer;
    int fd = accept4(listener->fd, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        return errno;
    }
    listener->handler->on_accept(listener->context, fd, fa_address_name((struct sockaddr *)&peer, size).text);
    return 0;
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_listener *listener = context;
    /* Only the first failure is sure to have left someone waiting. After a later one, this runs again. */
    int cause = accept_one(listener);
    if (cause != 0 && cause != EAGAIN && cause != EINTR && cause != ECONNABORTED) {
        pause_accepting(listener);
    }
    for (int i = 1; cause == 0 && i < ACCEPTS_A_TURN; i++) {
        cause = accept_one(listener);
    }
}

static bool watch(fa_listener *listener, struct event_base *loop, fa_error *err)
{
    listener->ready = event_new(loop, listener->fd, EV_READ | EV_PERSIST, on_ready, listener);
    listener->resume = evtimer_new(loop, on_resume, listener);
    return (listener->ready && listener->resume && event_add(listener->ready, NULL) == 0) ||
           fa_fail_memory(err);
}

fa_listener *fa_listener_create(struct event_base *loop, const char *address,
                                const fa_listener_handler *handler, void *context, fa_name *bound,
                                fa_error *err)
{
    fa_listener *listener = malloc(sizeof *listener);
    if (!listener) {
        fa_fail_memory(err);
        return NULL;
    }
    *listener =
        (fa_listener){.fd = fa_address_listen(address, bound, err), .handler = handler, .context = context};
    if (listener->fd < 0 || !watch(listener, loop, err)) {
        fa_listener_free(listener);
        return NULL;
    }
    return listener;
}

void fa_listener_free(fa_listener *listener)
{
    if (!listener) {
        return;
    }
    fa_event_free(listener->ready);
    fa_event_free(listener->resume);
    fa_fs_close(listener->fd);
    free(listener);
}

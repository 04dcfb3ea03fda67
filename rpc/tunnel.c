/* One CONNECT request, and the status of its answer. OpenSSL's helper for this blocks, and libevent's client
 * can raise SIGPIPE and keeps the socket. */
#include "rpc/tunnel.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "core/fs.h"
#include "rpc/bounds.h"
#include "rpc/event.h"

enum {
    HTTP_OK = 200,
    HTTP_REDIRECTION = 300,
    HTTP_LOGIN_REQUIRED = 407,
    HTTP_TIMEOUT = 408,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_SERVER_ERROR = 500,
};

struct fa_tunnel {
    const fa_proxy *proxy;
    const char *server;
    uint64_t timeout;
    fa_dialer_done *done;
    void *context;

    fa_dialer *dialer;
    struct event *readable, *overdue;
    int fd;
    size_t size;
    char answer[FA_RPC_MAX_HEADERS];
};

static void give_up(fa_tunnel *tunnel, fa_code code, const char *why)
{
    fa_error err;
    fa_error_set(&err, code, "the proxy %s gave no tunnel to %s: %s", tunnel->proxy->address.text,
                 tunnel->server, why);
    tunnel->done(tunnel->context, -1, &err);
}

static void judge_answer(fa_tunnel *tunnel)
{
    const char *space = strchr(tunnel->answer, ' ');
    long status =
        space && strncmp(tunnel->answer, "HTTP/1.", strlen("HTTP/1.")) == 0 ? strtol(space, NULL, 10) : 0;
    if (status >= HTTP_OK && status < HTTP_REDIRECTION) {
        int fd = tunnel->fd;
        tunnel->fd = -1;
        event_del(tunnel->readable);
        tunnel->done(tunnel->context, fd, NULL);
        return;
    }
    bool may_pass = status >= HTTP_SERVER_ERROR || status == HTTP_TIMEOUT || status == HTTP_TOO_MANY_REQUESTS;
    char why[128];
    snprintf(why, sizeof why, "%s, with status %ld%s", may_pass ? "it cannot reach the server" : "it refused",
             status, status == HTTP_LOGIN_REQUIRED ? ": check the user and password in HTTPS_PROXY" : "");
    give_up(tunnel, may_pass ? FA_UNAVAILABLE : FA_UNAUTHENTICATED,
            status ? why : "it did not answer as an HTTP proxy");
}

/* A byte at a time, because whatever follows the answer is the server's. */
static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    fa_tunnel *tunnel = context;
    while (tunnel->size + 1 < sizeof tunnel->answer) {
        ssize_t size = recv(fd, tunnel->answer + tunnel->size, 1, 0);
        if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
            return;
        }
        if (size <= 0) {
            give_up(tunnel, FA_UNAVAILABLE, "it closed the connection");
            return;
        }
        tunnel->size++;
        if (tunnel->answer[0] != 'H' ||
            (tunnel->size >= 4 && strcmp(tunnel->answer + tunnel->size - 4, "\r\n\r\n") == 0)) {
            judge_answer(tunnel);
            return;
        }
    }
    give_up(tunnel, FA_LIMIT_EXCEEDED, "its answer is too long");
}

static void on_overdue(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    give_up(context, FA_UNAVAILABLE, "it did not answer in time");
}

/* A new socket has room for all of it. */
static bool send_request(const fa_tunnel *tunnel)
{
    const char *login = tunnel->proxy->login;
    char request[2 * sizeof tunnel->proxy->login];
    int size =
        snprintf(request, sizeof request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s%s%s\r\n", tunnel->server,
                 tunnel->server, *login ? "Proxy-Authorization: Basic " : "", login, *login ? "\r\n" : "");
    return (size_t)size < sizeof request && send(tunnel->fd, request, (size_t)size, MSG_NOSIGNAL) == size;
}

static void on_dialled(void *context, int fd, const fa_error *err)
{
    fa_tunnel *tunnel = context;
    if (fd < 0) {
        give_up(tunnel, err->code, err->message);
        return;
    }
    tunnel->fd = fd;
    tunnel->readable =
        event_new(event_get_base(tunnel->overdue), fd, EV_READ | EV_PERSIST, on_readable, tunnel);
    if (!tunnel->readable || event_add(tunnel->readable, NULL) != 0 ||
        !fa_event_add_after(tunnel->overdue, tunnel->timeout)) {
        give_up(tunnel, FA_NO_MEMORY, "out of memory");
    } else if (!send_request(tunnel)) {
        give_up(tunnel, FA_UNAVAILABLE, "it closed the connection");
    }
}

fa_tunnel *fa_tunnel_create(struct event_base *loop, const fa_proxy *proxy, const char *server,
                            uint64_t timeout, fa_dialer_done *done, void *context, fa_error *err)
{
    fa_tunnel *tunnel = malloc(sizeof *tunnel);
    if (tunnel) {
        *tunnel = (fa_tunnel){proxy, server, timeout, done, context, .fd = -1};
        tunnel->overdue = evtimer_new(loop, on_overdue, tunnel);
        tunnel->dialer = fa_dialer_create(loop, proxy->address.text, timeout, on_dialled, tunnel, err);
    }
    if (!tunnel || !tunnel->overdue || !tunnel->dialer) {
        fa_tunnel_free(tunnel);
        fa_fail_memory(err);
        return NULL;
    }
    return tunnel;
}

void fa_tunnel_free(fa_tunnel *tunnel)
{
    if (!tunnel) {
        return;
    }
    fa_event_free(tunnel->readable);
    fa_event_free(tunnel->overdue);
    fa_dialer_free(tunnel->dialer);
    fa_fs_close(tunnel->fd);
    free(tunnel);
}

#include "rpc/dialer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "core/fs.h"
#include "rpc/address.h"
#include "rpc/event.h"

struct fa_dialer {
    const char *server;
    uint64_t timeout; /* for each address, once they are known */
    fa_dialer_done *done;
    void *context;

    struct event *event;
    struct addrinfo *addresses;
    const struct addrinfo *current;
    int fd;
    fa_error failure;
};

/* Adds to the failure: "cannot connect to localhost:7070: connection refused at [::1]:7070, ..." */
static void give_up_address(fa_dialer *dialer, int cause)
{
    char buffer[128];
    const char *text = strerror_r(cause, buffer, sizeof buffer);
    fa_name address = fa_address_name(dialer->current->ai_addr, dialer->current->ai_addrlen);
    bool as_given = strcmp(address.text, dialer->server) == 0;
    fa_error_set(&dialer->failure, FA_UNAVAILABLE, "%s%s%c%s%s%s", dialer->failure.message,
                 dialer->current == dialer->addresses ? ": " : ", ", tolower((unsigned char)text[0]),
                 text + 1, as_given ? "" : " at ", as_given ? "" : address.text);
    fa_fs_close(dialer->fd);
    dialer->fd = -1;
    dialer->current = dialer->current->ai_next;
}

/* Returns 0 with an attempt under way, or an errno. */
static int attempt(fa_dialer *dialer, event_callback_fn on_outcome)
{
    const struct addrinfo *address = dialer->current;
    dialer->fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (dialer->fd < 0 ||
        (connect(dialer->fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)) {
        return errno;
    }
    event_assign(dialer->event, event_get_base(dialer->event), dialer->fd, EV_WRITE, on_outcome, dialer);
    return fa_event_add_after(dialer->event, dialer->timeout) ? 0 : ENOMEM;
}

static bool resolve(fa_dialer *dialer)
{
    dialer->addresses = fa_address_resolve(dialer->server, &dialer->failure);
    if (!dialer->addresses) {
        return false;
    }
    size_t count = 1;
    for (const struct addrinfo *each = dialer->addresses->ai_next; each; each = each->ai_next) {
        count++;
    }
    dialer->current = dialer->addresses;
    dialer->timeout /= count;
    fa_error_set(&dialer->failure, FA_UNAVAILABLE, "cannot connect to %s", dialer->server);
    return true;
}

static int outcome_of(int fd, short what)
{
    int cause = ETIMEDOUT;
    if ((what & EV_WRITE) && getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause}) != 0) {
        return errno;
    }
    return cause;
}

/* Runs once to begin, and then when each attempt has its outcome. */
static void step(evutil_socket_t fd, short what, void *context)
{
    fa_dialer *dialer = context;
    if (dialer->fd >= 0) {
        int cause = outcome_of(fd, what);
        if (cause == 0) {
            dialer->fd = -1;
            dialer->done(dialer->context, fd, NULL);
            return;
        }
        give_up_address(dialer, cause);
    } else if (!resolve(dialer)) {
        dialer->current = NULL;
    }
    while (dialer->current) {
        int cause = attempt(dialer, step);
        if (cause == 0) {
            return;
        }
        give_up_address(dialer, cause);
    }
    dialer->done(dialer->context, -1, &dialer->failure);
}

fa_dialer *fa_dialer_create(struct event_base *loop, const char *server, uint64_t timeout,
                            fa_dialer_done *done, void *context, fa_error *err)
{
    fa_dialer *dialer = malloc(sizeof *dialer);
    if (dialer) {
        *dialer =
            (fa_dialer){.server = server, .timeout = timeout, .done = done, .context = context, .fd = -1};
        dialer->event = evtimer_new(loop, step, dialer);
    }
    if (!dialer || !dialer->event || event_add(dialer->event, &(struct timeval){0}) != 0) {
        fa_dialer_free(dialer);
        fa_fail_memory(err);
        return NULL;
    }
    return dialer;
}

void fa_dialer_free(fa_dialer *dialer)
{
    if (!dialer) {
        return;
    }
    fa_event_free(dialer->event);
    if (dialer->addresses) {
        freeaddrinfo(dialer->addresses);
    }
    fa_fs_close(dialer->fd);
    free(dialer);
}

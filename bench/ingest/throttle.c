#include "throttle.h"

#include <assert.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <unistd.h>

#include "child.h"
#include "core/checked.h"
#include "core/clock.h"

enum {
    MOST_BURSTS_OWED = 8, /* to a link that had to wait for a core */
};

typedef struct {
    int from, to;
    bool ended;
    size_t sent, size;
    uint8_t bytes[THROTTLE_BURST];
} direction;

typedef struct slow_link {
    direction up, down;
    uint64_t due;
    TAILQ_ENTRY(slow_link) entry;
} slow_link;

typedef struct {
    int listener;
    struct sockaddr_in target;
    uint64_t interval; /* between two bursts of one link */
    uint64_t accepted;
    TAILQ_HEAD(link_queue, slow_link) links; /* the first is due soonest */
} relay;

static void pass_burst(direction *way)
{
    if (!way->ended && way->sent == way->size) {
        ssize_t got = recv(way->from, way->bytes, sizeof way->bytes, MSG_DONTWAIT);
        way->sent = 0;
        way->size = got > 0 ? (size_t)got : 0;
        if (got == 0 || (got < 0 && errno != EAGAIN)) {
            way->ended = true;
            shutdown(way->to, SHUT_WR);
        }
    }
    if (way->sent < way->size) {
        ssize_t put =
            send(way->to, way->bytes + way->sent, way->size - way->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        way->sent = put >= 0 ? way->sent + (size_t)put : errno == EAGAIN ? way->sent : way->size;
    }
}

static void schedule(relay *self, slow_link *link)
{
    slow_link *before = TAILQ_LAST(&self->links, link_queue);
    while (before && before->due > link->due) {
        before = TAILQ_PREV(before, link_queue, entry);
    }
    if (before) {
        TAILQ_INSERT_AFTER(&self->links, before, link, entry);
    } else {
        TAILQ_INSERT_HEAD(&self->links, link, entry);
    }
}

static void accept_links(relay *self)
{
    for (int client; (client = accept(self->listener, NULL, NULL)) >= 0;) {
        slow_link *link = calloc(1, sizeof *link);
        int server = socket(AF_INET, SOCK_STREAM, 0);
        if (!link || server < 0 ||
            connect(server, (const struct sockaddr *)&self->target, sizeof self->target) != 0) {
            _exit(EXIT_FAILURE);
        }
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        link->up.from = link->down.to = client;
        link->up.to = link->down.from = server;
        /* Steps of the golden ratio spread the links evenly over the interval, however many come. */
        link->due = fa_now() + self->accepted++ * (self->interval * 618 / 1000) % self->interval;
        schedule(self, link);
    }
}

static void serve_first(relay *self, uint64_t now)
{
    slow_link *link = TAILQ_FIRST(&self->links);
    TAILQ_REMOVE(&self->links, link, entry);
    assert(TAILQ_FIRST(&self->links) != link);
    pass_burst(&link->up);
    pass_burst(&link->down);
    if (link->up.ended && link->down.ended) {
        close(link->up.from);
        close(link->up.to);
        free(link);
        return;
    }
    uint64_t owed = (now - link->due) / self->interval;
    link->due += self->interval * (1 + owed - fa_min(owed, MOST_BURSTS_OWED));
    schedule(self, link);
}

static _Noreturn void serve(relay *self)
{
    prctl(PR_SET_TIMERSLACK, 1);
    TAILQ_INIT(&self->links);
    for (uint64_t accept_at = 0;;) {
        uint64_t now = fa_now();
        const slow_link *first = TAILQ_FIRST(&self->links);
        if (now >= accept_at) {
            accept_links(self);
            accept_at = now + 5 * FA_MILLISECOND;
        } else if (first && now >= first->due) {
            serve_first(self, now);
        } else {
            uint64_t wait = fa_min(accept_at, first ? first->due : accept_at) - now;
            nanosleep(&(struct timespec){.tv_nsec = (long)wait}, NULL);
        }
    }
}

bool throttle_start(throttle *self, struct sockaddr_in target, uint64_t megabits_per_second, fa_error *err)
{
    *self = (throttle){.address = target};
    if (megabits_per_second == 0) {
        return true;
    }
    relay child = {.target = target, .interval = 8 * THROTTLE_BURST * UINT64_C(1000) / megabits_per_second};
    self->pid = child_fork_listening(&child.listener, &self->address, err);
    if (self->pid == 0) {
        serve(&child);
    }
    return self->pid > 0;
}

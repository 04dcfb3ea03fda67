/* Attempts, and the pauses between them.
 *
 * The client's event loop runs only in here. Trying again is always safe: the server counts an update once,
 * and the other methods change nothing. What takes care is knowing when to stop. Patience runs from the end
 * of the last attempt that made progress, so a long wait or transfer earns a full allowance when it breaks,
 * and a link that always breaks at the same byte earns none. */
#include "clients/c/exchange.h"

#include <poll.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/digest.h"
#include "core/names.h"
#include "rpc/event.h"

#define FIRST_BACKOFF (50 * FA_MILLISECOND)
#define LONGEST_BACKOFF (4 * FA_SECOND)
/* However little patience there is, a connected server gets this long to speak: it may be publishing. */
#define LEAST_SILENCE_LIMIT (60 * FA_SECOND)
/* For the end of a call that has been answered. Resetting every such call would look like a flood. */
#define LINGER FA_SECOND

typedef struct {
    fa_client_call *exchange;
    struct event *watchdog, *interrupt;
    bool abandoned; /* by this end, for the reason in `outcome` */
    fa_error outcome;
} attempt;

static const fa_error interrupted = {FA_CANCELLED, "the call was interrupted"};

static uint64_t silence_limit(const fa_client_call *exchange)
{
    return exchange->answered ? LINGER : fa_max(exchange->client->patience, LEAST_SILENCE_LIMIT);
}

static void abandon(attempt *self)
{
    self->abandoned = true;
    fa_call_cancel(self->exchange->call);
}

static void after_step(attempt *self, bool succeeded)
{
    if (succeeded && !fa_event_add_after(self->watchdog, silence_limit(self->exchange))) {
        succeeded = fa_fail_memory(&self->outcome);
    }
    if (!succeeded) {
        self->exchange->answered = false;
        abandon(self);
    }
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    attempt *self = context;
    if (!self->exchange->answered) {
        after_step(self, self->exchange->steps->on_message(self->exchange, message, &self->outcome));
    }
}

static void on_bulk(void *context, const uint8_t *data, size_t size)
{
    attempt *self = context;
    after_step(self, self->exchange->steps->on_bulk(self->exchange, data, size, &self->outcome));
}

static void on_writable(void *context)
{
    attempt *self = context;
    if (!self->exchange->answered && self->exchange->steps->on_writable) {
        self->exchange->steps->on_writable(self->exchange);
        after_step(self, true);
    }
}

/* The daemon answers every call with HTTP status 200, so an error comes from something in front of it. */
static void blame_ingress(attempt *self, unsigned status)
{
    const char *server = self->exchange->client->options.server;
    if (status >= 500 || status == 408 || status == 429) {
        fa_error_set(&self->outcome, FA_UNAVAILABLE,
                     "the ingress at %s cannot reach the server: HTTP status %u", server, status);
    } else {
        fa_error_set(&self->outcome, FA_INVALID, "the ingress at %s refused the call with HTTP status %u",
                     server, status);
    }
}

static void on_close(void *context, const fa_error *outcome)
{
    attempt *self = context;
    unsigned http_status = fa_call_http_status(self->exchange->call);
    self->exchange->call = NULL;
    if (self->abandoned) {
        return;
    }
    if (http_status >= 400) {
        blame_ingress(self, http_status);
    } else if (outcome->code == FA_OK && self->exchange->steps->ends_with_call) {
        self->exchange->answered = true;
    } else if (outcome->code == FA_OK) {
        fa_error_set(&self->outcome, FA_MALFORMED, "the server ended the call without a whole answer");
    } else {
        self->outcome = *outcome;
    }
}

static void on_silence(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    attempt *self = context;
    if (self->exchange->call && !self->abandoned) {
        fa_error_set(&self->outcome, FA_UNAVAILABLE, "%s is connected, but has not answered for %s",
                     self->exchange->client->options.server,
                     fa_name_duration(silence_limit(self->exchange)).text);
        abandon(self);
    }
}

static void on_interrupt(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    attempt *self = context;
    if (self->exchange->call && !self->abandoned) {
        self->outcome = interrupted;
        self->exchange->retry_after = 0;
        abandon(self);
    }
}

static void run_attempt(attempt *self)
{
    static const fa_call_handler handler = {
        .on_message = on_message, .on_bulk = on_bulk, .on_writable = on_writable, .on_close = on_close};
    fa_client_call *exchange = self->exchange;
    fa_client *client = exchange->client;

    self->abandoned = false;
    exchange->progressed = false;
    exchange->retry_after = 0;
    exchange->call =
        fa_channel_call(client->channel, exchange->steps->method, &handler, self, 0, &self->outcome);
    if (!exchange->call) {
        self->abandoned = true;
        return;
    }
    bool begun = !exchange->steps->begin || exchange->steps->begin(exchange, &self->outcome);
    if (begun && exchange->request) {
        fa_call_send(exchange->call, exchange->request);
        fa_call_end(exchange->call);
    }
    after_step(self, begun);
    if (self->interrupt) {
        event_add(self->interrupt, NULL);
    }
    while (exchange->call) {
        event_base_loop(client->loop, EVLOOP_ONCE);
    }
    evtimer_del(self->watchdog);
    /* A cancellation may still be waiting to be written, and the server holds memory until it is. */
    event_base_loop(client->loop, EVLOOP_NONBLOCK);
}

static bool may_pass(const attempt *self)
{
    if (self->abandoned) {
        return self->exchange->retry_after > 0;
    }
    fa_code code = self->outcome.code;
    return code == FA_UNAVAILABLE || code == FA_TIMEOUT || code == FA_CANCELLED || code == FA_BUSY ||
           code == FA_STORAGE_FAILED;
}

/* Between a half and the whole, so that clients that failed together do not come back together. */
static uint64_t jitter(uint64_t duration)
{
    uint64_t random;
    memcpy(&random, fa_digest_random().bytes, sizeof random);
    return duration - random % (duration / 2 + 1);
}

/* Returns false if an interruption cut it short. */
static bool pause_after(const attempt *self, uint64_t duration)
{
    fa_client_notify(self->exchange->client, &self->outcome, "trying again");
    struct pollfd interrupt = {self->exchange->client->interrupt_fd, POLLIN};
    uint64_t until = fa_now() + duration;
    for (uint64_t now; interrupt.revents == 0 && (now = fa_now()) < until;) {
        struct timespec left = fa_timespec(until - now);
        ppoll(&interrupt, 1, &left, NULL);
    }
    return interrupt.revents == 0;
}

/* A refusal keeps its own code and words. */
static void give_up(attempt *self)
{
    const fa_client *client = self->exchange->client;
    if (self->abandoned) {
        return;
    }
    self->outcome.code = FA_UNAVAILABLE;
    if (client->patience > 0) {
        fa_error_prefix(&self->outcome, "gave up after %s without progress",
                        fa_name_duration(client->patience).text);
    }
}

static void persist(attempt *self)
{
    fa_client_call *exchange = self->exchange;
    uint64_t deadline = fa_now() + exchange->client->patience;
    uint64_t backoff = FIRST_BACKOFF;
    for (run_attempt(self); !exchange->answered && may_pass(self); run_attempt(self)) {
        uint64_t now = fa_now();
        if (exchange->progressed) {
            deadline = now + exchange->client->patience;
            backoff = FIRST_BACKOFF;
        }
        if (now + exchange->retry_after >= deadline) {
            give_up(self);
            return;
        }
        if (!pause_after(self, fa_min(exchange->retry_after + jitter(backoff), deadline - now))) {
            self->outcome = interrupted;
            return;
        }
        backoff = fa_min(2 * backoff, LONGEST_BACKOFF);
    }
}

bool fa_client_call_run(fa_client_call *exchange, fa_error *err)
{
    if (exchange->client->route.withholds_token && !fa_client_release_token(exchange->client, err)) {
        return false;
    }
    attempt self = {.exchange = exchange};
    self.watchdog = evtimer_new(exchange->client->loop, on_silence, &self);
    if (!self.watchdog) {
        return fa_fail_memory(err);
    }
    int interrupt = exchange->client->interrupt_fd;
    self.interrupt =
        interrupt >= 0 ? event_new(exchange->client->loop, interrupt, EV_READ, on_interrupt, &self) : NULL;
    if (self.interrupt || interrupt < 0 || fa_fail_memory(&self.outcome)) {
        persist(&self);
    }
    event_free(self.watchdog);
    fa_event_free(self.interrupt);
    if (!exchange->answered) {
        *err = self.outcome;
    }
    return exchange->answered;
}

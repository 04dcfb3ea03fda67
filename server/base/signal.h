/* Wakes handlers on their own event loops when something that they wait for may have changed. Each handler
 * owns its fa_watch, and moves it only from its own event loop. Any thread may raise a signal. */
#pragma once

#include <event2/event.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

typedef struct fa_signal fa_signal;

typedef struct fa_watch {
    struct event *event;
    fa_signal *signal; /* or NULL */
    TAILQ_ENTRY(fa_watch) link;
} fa_watch;

struct fa_signal {
    pthread_mutex_t lock;
    TAILQ_HEAD(, fa_watch) watches;
};

void fa_signal_init(fa_signal *signal);
/* Activates every watch's event, oldest first. Any thread may call it. */
void fa_signal_raise(fa_signal *signal);

/* Watches `signal` from now on, or nothing if it is NULL. Returns whether that is a change, in which case a
 * raise may just have been missed: look again at whatever it stands for. */
bool fa_watch_move(fa_watch *watch, fa_signal *signal);

#include "server/base/signal.h"

void fa_signal_init(fa_signal *signal)
{
    pthread_mutex_init(&signal->lock, NULL);
    TAILQ_INIT(&signal->watches);
}

void fa_signal_raise(fa_signal *signal)
{
    pthread_mutex_lock(&signal->lock);
    fa_watch *watch;
    TAILQ_FOREACH (watch, &signal->watches, link) {
        event_active(watch->event, 0, 0);
    }
    pthread_mutex_unlock(&signal->lock);
}

bool fa_watch_move(fa_watch *watch, fa_signal *signal)
{
    if (watch->signal == signal) {
        return false;
    }
    if (watch->signal) {
        pthread_mutex_lock(&watch->signal->lock);
        TAILQ_REMOVE(&watch->signal->watches, watch, link);
        pthread_mutex_unlock(&watch->signal->lock);
    }
    watch->signal = signal;
    if (signal) {
        pthread_mutex_lock(&signal->lock);
        TAILQ_INSERT_TAIL(&signal->watches, watch, link);
        pthread_mutex_unlock(&signal->lock);
    }
    return true;
}

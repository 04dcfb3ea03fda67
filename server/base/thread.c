#include "server/base/thread.h"

#include <errno.h>
#include <signal.h>

#include "core/clock.h"

bool fa_thread_start(fa_thread *thread, const char *name, void *(*body)(void *), void *argument,
                     fa_error *err)
{
    errno = pthread_create(&thread->id, NULL, body, argument);
    if (errno != 0) {
        return fa_fail_errno(
            err, "cannot start a thread; see `ulimit -u`, `ulimit -v` and the control group's pids.max");
    }
    thread->started = true;
    pthread_setname_np(thread->id, name);
    return true;
}

bool fa_thread_start_without_signals(fa_thread *thread, const char *name, void *(*body)(void *),
                                     void *argument, fa_error *err)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* if it were blocked, a fault would kill the process with no message */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = fa_thread_start(thread, name, body, argument, err);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

void fa_thread_join(fa_thread *thread)
{
    if (thread->started) {
        pthread_join(thread->id, NULL);
        thread->started = false;
    }
}

void fa_monitor_init(fa_monitor *monitor)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&monitor->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&monitor->lock, NULL);
}

void fa_monitor_enter(fa_monitor *monitor)
{
    pthread_mutex_lock(&monitor->lock);
}

void fa_monitor_leave(fa_monitor *monitor)
{
    pthread_mutex_unlock(&monitor->lock);
}

void fa_monitor_leave_changed(fa_monitor *monitor)
{
    pthread_cond_broadcast(&monitor->changed);
    pthread_mutex_unlock(&monitor->lock);
}

void fa_monitor_set(fa_monitor *monitor, bool *flag)
{
    fa_monitor_enter(monitor);
    *flag = true;
    fa_monitor_leave_changed(monitor);
}

void fa_monitor_wait(fa_monitor *monitor)
{
    pthread_cond_wait(&monitor->changed, &monitor->lock);
}

void fa_monitor_wait_until(fa_monitor *monitor, uint64_t deadline)
{
    struct timespec until = fa_timespec(deadline);
    pthread_cond_timedwait(&monitor->changed, &monitor->lock, &until);
}

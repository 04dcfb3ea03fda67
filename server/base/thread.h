/* Threads, and the monitor (a lock with a condition variable) that base/queue.h is built on. The thread that
 * starts an fa_thread also joins it. Any thread may enter a monitor, and must have entered it to wait. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "fedagg/error.h"

typedef struct {
    pthread_t id;
    bool started;
} fa_thread;

bool fa_thread_start(fa_thread *thread, const char *name, void *(*body)(void *), void *argument,
                     fa_error *err);
/* The same, for a thread that leaves every signal to the others. */
bool fa_thread_start_without_signals(fa_thread *thread, const char *name, void *(*body)(void *),
                                     void *argument, fa_error *err);
void fa_thread_join(fa_thread *thread); /* does nothing unless it was started */

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} fa_monitor;

void fa_monitor_init(fa_monitor *monitor);
void fa_monitor_enter(fa_monitor *monitor);
void fa_monitor_leave(fa_monitor *monitor);
/* Leaves, and wakes all who wait. */
void fa_monitor_leave_changed(fa_monitor *monitor);
/* Enters, sets a flag that the monitor guards, and leaves it changed. */
void fa_monitor_set(fa_monitor *monitor, bool *flag);
void fa_monitor_wait(fa_monitor *monitor);
void fa_monitor_wait_until(fa_monitor *monitor, uint64_t deadline); /* on fa_now's clock */

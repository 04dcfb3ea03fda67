/* Small additions to libevent. They follow its rules about threads. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "core/clock.h"

/* As event_add, with a timeout in nanoseconds. Returns false if memory has run out. */
static inline bool fa_event_add_after(struct event *event, uint64_t delay)
{
    struct timeval timeout = fa_timeval(delay);
    return event_add(event, &timeout) == 0;
}

/* These two accept NULL, which libevent's own functions do not. */
static inline void fa_event_free(struct event *event)
{
    if (event) {
        event_free(event);
    }
}

static inline void fa_event_base_free(struct event_base *loop)
{
    if (loop) {
        event_base_free(loop);
    }
}

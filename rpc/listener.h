/* Accepts connections while there is room for them. Without room they wait in the system's backlog. The
 * handler's callbacks run on the listener's event loop. */
#pragma once

#include <event2/event.h>

#include "core/names.h"

typedef struct {
    bool (*has_room)(void *context);
    void (*on_accept)(void *context, int fd, const char *peer); /* takes the descriptor */
    /* Comes now and then for as long as connections have to wait. */
    void (*on_crowd)(void *context, size_t waiting);
} fa_listener_handler;

typedef struct fa_listener fa_listener;

fa_listener *fa_listener_create(struct event_base *loop, const char *address,
                                const fa_listener_handler *handler, void *context, fa_name *bound,
                                fa_error *err);
void fa_listener_free(fa_listener *listener); /* on its loop, or while that is not running; accepts NULL */

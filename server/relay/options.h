/* The way to a relay's parent. It stands apart for the one file that also includes the client library. */
#pragma once

#include <stdbool.h>

/* Each may be NULL. */
typedef struct {
    const char *address, *credentials, *name, *ca;
} fa_upstream_options;

static inline bool fa_has_parent(const fa_upstream_options *options)
{
    return options->address || options->credentials;
}

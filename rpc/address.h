/* Parses and resolves addresses as people write them: "host:7070", "127.0.0.1:0", "[::1]:7070", or ":7070"
 * for every interface. Any thread may call these functions. Those that resolve a name may block. */
#pragma once

#include <netdb.h>

#include "core/names.h"

/* Checks the form alone, and fails with FA_INVALID. */
bool fa_address_check(const char *address, fa_error *err);

typedef struct {
    char text[256];
} fa_host_name;

/* With no brackets, zone or final dot. Empty if the address has none, or cannot be understood. */
fa_host_name fa_address_host(const char *address);

/* Whether everything that the address resolves to is loopback. Fails with FA_INVALID if it cannot be
 * understood. */
bool fa_address_is_loopback(const char *address, bool *loopback, fa_error *err);

/* By its spelling alone: any other name may be sent through a proxy, whatever it resolves to here. */
bool fa_address_names_loopback(const char *address);

/* Returns a non-blocking listening socket, or -1. `bound` gets the address with its real port. */
int fa_address_listen(const char *address, fa_name *bound, fa_error *err);

/* What to connect to, in order of preference, for freeaddrinfo. It may wait on the system's resolver. Fails
 * with FA_INVALID for an address that cannot be understood, and FA_UNAVAILABLE for a host that cannot be
 * found. */
struct addrinfo *fa_address_resolve(const char *address, fa_error *err);

fa_name fa_address_name(const struct sockaddr *address, socklen_t size); /* "[::1]:7070" */

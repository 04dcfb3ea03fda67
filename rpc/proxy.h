/* Chooses the proxy that a client goes through, from HTTPS_PROXY and NO_PROXY. The Python client has the same
 * rules. Any thread may call it. */
#pragma once

#include "core/names.h"
#include "fedagg/error.h"

enum {
    FA_PROXY_MAX_LOGIN = 768
};

typedef struct {
    fa_name address;                            /* HOST:PORT; empty for a direct connection */
    char login[FA_PROXY_MAX_LOGIN / 3 * 4 + 1]; /* USER:PASSWORD in base 64, or empty; never to be shown */
} fa_proxy;

/* Fails with FA_INVALID if the proxy is needed and cannot be understood. */
bool fa_proxy_choose(const char *server, fa_proxy *proxy, fa_error *err);

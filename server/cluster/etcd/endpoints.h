/* The channels to etcd's members, and the TLS that they share. The fa_etcd owns them. Once its thread has
 * started, only that thread may use them. */
#pragma once

#include "rpc/channel.h"
#include "server/cluster/etcd/etcd.h"

enum {
    FA_ETCD_MAX_ENDPOINTS = 16
};

typedef struct {
    size_t count;
    char *addresses[FA_ETCD_MAX_ENDPOINTS];
    fa_channel *channels[FA_ETCD_MAX_ENDPOINTS];
    fa_tls *tls;                        /* NULL for plain text */
    const char *ca, *certificate, *key; /* paths, or NULL */
    uint64_t stamp;                     /* of those files, as they were read */
} fa_etcd_endpoints;

/* Fills a zeroed struct from the options and their files. Clear it even after a failure. */
bool fa_etcd_endpoints_read(fa_etcd_endpoints *endpoints, const fa_etcd_options *options, fa_error *err);
bool fa_etcd_endpoints_attach(fa_etcd_endpoints *endpoints, struct event_base *loop, uint64_t timeout,
                              fa_error *err);
/* Reads the certificates again if they have changed, for connections from now on. */
void fa_etcd_endpoints_refresh(fa_etcd_endpoints *endpoints);
void fa_etcd_endpoints_clear(fa_etcd_endpoints *endpoints);

#include "server/cluster/etcd/endpoints.h"

#include <stdlib.h>
#include <string.h>

#include "core/log.h"
#include "rpc/address.h"
#include "server/api/access/secret.h"

static bool skip(const char **text, const char *start)
{
    bool found = strncmp(*text, start, strlen(start)) == 0;
    *text += found ? strlen(start) : 0;
    return found;
}

static bool add_address(fa_etcd_endpoints *endpoints, const char *text, size_t length, fa_error *err)
{
    if (endpoints->count == FA_ETCD_MAX_ENDPOINTS) {
        return fa_fail(err, FA_INVALID, "etcd can have at most %d endpoints", FA_ETCD_MAX_ENDPOINTS);
    }
    char *address = strndup(text, length - (length > 0 && text[length - 1] == '/'));
    if (!address) {
        return fa_fail_memory(err);
    }
    endpoints->addresses[endpoints->count++] = address;
    if (!*fa_address_host(address).text || strpbrk(address, "/ ")) {
        return fa_fail(err, FA_INVALID, "etcd's endpoint '%s' is not HOST:PORT", address);
    }
    return fa_address_check(address, err) || fa_fail_within(err, "etcd's endpoint");
}

/* `secure` says whether the files ask for TLS, and gets whether anything does. */
static bool parse(fa_etcd_endpoints *endpoints, const char *text, bool *secure, fa_error *err)
{
    bool plain = false;
    do {
        text += strspn(text, " ");
        if (skip(&text, "https://")) {
            *secure = true;
        } else if (skip(&text, "http://")) {
            plain = true;
        }
        size_t length = strcspn(text, ",");
        if (!add_address(endpoints, text, length, err)) {
            return false;
        }
        text += length;
    } while (skip(&text, ","));
    return !(plain && *secure) ||
           fa_fail(err, FA_INVALID, "an endpoint of etcd starts with http://, but TLS is asked for too");
}

static uint64_t stamp_of(const fa_etcd_endpoints *endpoints)
{
    uint64_t stamp = 0;
    fa_stamp_add(&stamp, endpoints->ca);
    fa_stamp_add(&stamp, endpoints->certificate);
    fa_stamp_add(&stamp, endpoints->key);
    return stamp;
}

static bool load_text(const char *path, char **text, fa_error *err)
{
    return !path || (*text = fa_secret_load(path, err)) != NULL;
}

static bool load_tls(fa_etcd_endpoints *endpoints, fa_error *err)
{
    char *ca = NULL;
    char *certificate = NULL;
    char *key = NULL;
    endpoints->stamp = stamp_of(endpoints);
    bool ok = load_text(endpoints->ca, &ca, err) && load_text(endpoints->certificate, &certificate, err) &&
              load_text(endpoints->key, &key, err);
    fa_tls_options texts = {.certificate = certificate, .key = key, .ca = ca};
    if (ok && endpoints->tls) {
        ok = fa_tls_replace(endpoints->tls, &texts, err);
    } else if (ok) {
        endpoints->tls = fa_tls_create_client(&texts, err);
        ok = endpoints->tls != NULL;
    }
    fa_secret_free(ca);
    fa_secret_free(certificate);
    fa_secret_free(key);
    return ok || fa_fail_within(err, "TLS for etcd");
}

bool fa_etcd_endpoints_read(fa_etcd_endpoints *endpoints, const fa_etcd_options *options, fa_error *err)
{
    bool secure = options->ca || options->certificate || options->key;
    endpoints->ca = options->ca;
    endpoints->certificate = options->certificate;
    endpoints->key = options->key;
    return parse(endpoints, options->endpoints, &secure, err) && (!secure || load_tls(endpoints, err));
}

bool fa_etcd_endpoints_attach(fa_etcd_endpoints *endpoints, struct event_base *loop, uint64_t timeout,
                              fa_error *err)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        fa_channel_options options = {.server = endpoints->addresses[i],
                                      .idle_timeout = timeout,
                                      .tls = endpoints->tls,
                                      .direct = true};
        endpoints->channels[i] = fa_channel_create(loop, &options, err);
        if (!endpoints->channels[i]) {
            return false;
        }
    }
    return true;
}

void fa_etcd_endpoints_refresh(fa_etcd_endpoints *endpoints)
{
    fa_error err;
    if (endpoints->tls && stamp_of(endpoints) != endpoints->stamp && !load_tls(endpoints, &err)) {
        fa_log(FA_LOG_WARNING, "%s; the earlier certificates stay in use", err.message);
    }
}

void fa_etcd_endpoints_clear(fa_etcd_endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        fa_channel_free(endpoints->channels[i]);
        free(endpoints->addresses[i]);
    }
    fa_tls_free(endpoints->tls);
}

#include "rpc/proxy.h"

#include <arpa/inet.h>
#include <event2/http.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "rpc/address.h"

enum {
    DEFAULT_PORT = 80
};

static const char *variable(const char *lower, const char *upper)
{
    const char *value = getenv(lower);
    value = value && *value ? value : getenv(upper);
    return value ? value : "";
}

/* Whether the host is an address in this network: "10.0.0.0/8", "[::1]". */
static bool is_within(const char *host, const char *network)
{
    char text[INET6_ADDRSTRLEN];
    network += *network == '[';
    snprintf(text, sizeof text, "%.*s", (int)strcspn(network, "]/"), network);
    int family = strchr(host, ':') ? AF_INET6 : AF_INET;
    uint8_t ours[16];
    uint8_t theirs[16];
    if (strstr(network, "]:") || inet_pton(family, host, ours) != 1 || inet_pton(family, text, theirs) != 1) {
        return false;
    }
    const char *slash = strchr(network, '/');
    size_t all = family == AF_INET ? 32 : 128;
    size_t bits = slash ? strtoul(slash + 1, NULL, 10) : all;
    return bits <= all && memcmp(ours, theirs, bits / 8) == 0 &&
           (bits % 8 == 0 || (ours[bits / 8] ^ theirs[bits / 8]) >> (8 - bits % 8) == 0);
}

static bool is_under(const char *host, const char *domain)
{
    domain += strspn(domain, "*.");
    if (strlen(domain) > strlen(host)) {
        return false;
    }
    const char *tail = host + strlen(host) - strlen(domain);
    return strcasecmp(tail, domain) == 0 && (tail == host || tail[-1] == '.');
}

static bool is_exempt(const char *server)
{
    fa_host_name host = fa_address_host(server);
    bool exempt = !*host.text || fa_address_names_loopback(server);
    const char *list = variable("no_proxy", "NO_PROXY");
    while (!exempt && *list) {
        char entry[sizeof host.text + sizeof "[]:65535"];
        size_t length = strcspn(list, ", \t");
        snprintf(entry, sizeof entry, "%.*s", (int)length, list);
        exempt = strcmp(entry, "*") == 0 || strcasecmp(entry, server) == 0 || is_within(host.text, entry) ||
                 is_under(host.text, entry);
        list += length + (list[length] != '\0');
    }
    return exempt;
}

static bool encode_login(const char *written, fa_proxy *proxy)
{
    size_t size;
    char *login = evhttp_uridecode(written, 0, &size);
    bool ok = login && size <= FA_PROXY_MAX_LOGIN;
    if (ok) {
        EVP_EncodeBlock((uint8_t *)proxy->login, (const uint8_t *)login, (int)size);
    }
    free(login);
    return ok;
}

static bool parse(const char *text, fa_proxy *proxy)
{
    char url[4 * FA_PROXY_MAX_LOGIN];
    int length = snprintf(url, sizeof url, "%s%s", strstr(text, "://") ? "" : "http://", text);
    struct evhttp_uri *uri = (size_t)length < sizeof url ? evhttp_uri_parse(url) : NULL;
    if (!uri) {
        return false;
    }
    const char *scheme = evhttp_uri_get_scheme(uri);
    const char *host = evhttp_uri_get_host(uri);
    const char *login = evhttp_uri_get_userinfo(uri);
    int port = evhttp_uri_get_port(uri);
    /* With an @ but no login, a password has been taken for the host and port. */
    bool ok = scheme && strcasecmp(scheme, "http") == 0 && host && *host &&
              (login ? encode_login(login, proxy) : !strchr(url, '@')) &&
              (size_t)snprintf(proxy->address.text, sizeof proxy->address.text, "%s:%d", host,
                               port > 0 ? port : DEFAULT_PORT) < sizeof proxy->address.text;
    evhttp_uri_free(uri);
    return ok;
}

bool fa_proxy_choose(const char *server, fa_proxy *proxy, fa_error *err)
{
    const char *text = variable("https_proxy", "HTTPS_PROXY");
    *proxy = (fa_proxy){0};
    return !*text || is_exempt(server) || parse(text, proxy) ||
           fa_fail(err, FA_INVALID, "HTTPS_PROXY is not of the form http://[USER:PASSWORD@]HOST:PORT");
}

#include "server/api/http/authorize.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <openssl/evp.h>
#include <string.h>

#define BEARER "Bearer "
#define BASIC "Basic "

enum {
    UNAUTHORIZED = 401,
    MISDIRECTED = 421,
    LONGEST_BASIC = 1024
};

static const char *after(const char *scheme, const char *value)
{
    return value && strncasecmp(value, scheme, strlen(scheme)) == 0 ? value + strlen(scheme) : NULL;
}

/* A browser can send a token only as a password. The user's name is ignored. */
static void read_token(const char *value, fa_http_token *found)
{
    char pair[LONGEST_BASIC] = {0};
    const char *token = after(BEARER, value);
    const char *basic = after(BASIC, value);
    if (basic && strlen(basic) < sizeof pair &&
        EVP_DecodeBlock((unsigned char *)pair, (const unsigned char *)basic, (int)strlen(basic)) > 0) {
        const char *colon = strchr(pair, ':');
        token = colon ? colon + 1 : NULL;
    }
    snprintf(found->text, sizeof found->text, "%s", token ? token : "");
}

static bool is_host(const char *host, const char *name, size_t length)
{
    return strlen(host) == length && strncasecmp(host, name, length) == 0;
}

/* Any site can point a name of its own at 127.0.0.1, and then read this port from the operator's browser. The
 * request then carries that name. */
static bool check_host(const fa_http_options *options, struct evhttp_request *request, fa_error *err)
{
    const char *host = evhttp_request_get_host(request);
    struct in_addr address;
    return !options->local_only || !host || host[0] == '[' || inet_pton(AF_INET, host, &address) == 1 ||
           strcasecmp(host, "localhost") == 0 ||
           is_host(host, options->listen, strcspn(options->listen, ":")) ||
           fa_fail(err, FA_INVALID,
                   "this port has no authentication, so it answers only to localhost or an IP address; "
                   "--insecure lifts that");
}

/* A path that is not named here is for admins. */
static bool check_token(const fa_access *access, const char *path, const char *token, fa_error *err)
{
    bool is_metrics = strcmp(path, "/metrics") == 0;
    fa_caller caller;
    fa_error why;
    bool known = fa_access_bearer(access, token, &caller, &why);
    if (caller.role == FA_ROLE_MONITOR) {
        return is_metrics || fa_fail(err, FA_UNAUTHENTICATED, "the metrics token opens only /metrics");
    }
    if (!fa_access_is_guarded(access->options) && !(is_metrics && access->options->metrics_token_file)) {
        return true;
    }
    if (!known) {
        return fa_fail(err, why.code, "this needs a token, as a bearer token or as the password, and %s",
                       why.message);
    }
    return caller.role == FA_ROLE_ADMIN || strcmp(path, "/status") == 0 ||
           fa_fail(err, FA_UNAUTHENTICATED, "this is for admins, and '%s' is a client", caller.name);
}

/* evhttp falls back on a plain connection when it cannot be given another. */
static bool check_encrypted(const fa_http_options *options, struct evhttp_request *request, fa_error *err)
{
    struct bufferevent *stream = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    return !options->tls || bufferevent_openssl_get_ssl(stream) ||
           fa_fail(err, FA_UNAVAILABLE, "this port takes only HTTPS");
}

static void refuse(struct evhttp_request *request, const fa_error *why)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", "text/plain; charset=utf-8");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "Connection", "close");
    int status = why->code == FA_INVALID ? MISDIRECTED : HTTP_SERVUNAVAIL;
    if (why->code == FA_UNAUTHENTICATED) {
        status = UNAUTHORIZED;
        evhttp_add_header(headers, "WWW-Authenticate", "Basic realm=\"fedagg: the password is your token\"");
        evhttp_add_header(headers, "WWW-Authenticate", "Bearer");
    }
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD) {
        evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", why->message);
    }
    evhttp_send_reply(request, status, status == MISDIRECTED ? "Misdirected Request" : NULL, NULL);
}

bool fa_http_admit(const fa_http_options *options, struct evhttp_request *request, fa_http_token *token)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    path = path ? path : "";
    if (strcmp(path, "/healthz") == 0 || strcmp(path, "/readyz") == 0) {
        return true;
    }
    read_token(evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization"), token);
    fa_error err;
    bool ok =
        check_encrypted(options, request, &err) && check_host(options, request, &err) &&
        check_token(&options->service->access, path, token->text, &err) &&
        (!strpbrk(token->text, "\r\n") || fa_fail(&err, FA_UNAUTHENTICATED, "the token cannot be read"));
    if (!ok) {
        refuse(request, &err);
    }
    return ok;
}

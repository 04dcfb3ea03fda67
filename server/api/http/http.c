#include "server/api/http/http.h"

#include <stdlib.h>

#include "core/fs.h"
#include "rpc/address.h"
#include "server/api/http/authorize.h"
#include "server/api/http/connections.h"
#include "server/api/http/routes.h"

enum {
    MAX_HEADER_BYTES = 8192,
    /* No request needs a body, but a small one is read, so that its sender learns that the method is wrong.
     */
    MAX_BODY_BYTES = 1024
};

struct fa_http {
    fa_http_options options;
    fa_name address;
    struct evhttp *server;
    fa_http_connections *connections;
};

static void on_request(struct evhttp_request *request, void *context)
{
    const fa_http *http = context;
    fa_http_token token = {""};
    if (fa_http_admit(&http->options, request, &token)) {
        fa_http_answer(&http->options, request, token.text);
    }
}

/* The server owns the listener, and the listener its socket. */
static struct evconnlistener *bind_server(fa_http *http, struct event_base *loop, const char *listen,
                                          fa_error *err)
{
    int fd = fa_address_listen(listen, &http->address, err);
    if (fd < 0) {
        return NULL;
    }
    struct evconnlistener *listener =
        evconnlistener_new(loop, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (listener && evhttp_bind_listener(http->server, listener)) {
        return listener;
    }
    if (listener) {
        evconnlistener_free(listener);
    } else {
        fa_fs_close(fd);
    }
    fa_fail_memory(err);
    return NULL;
}

static bool start(fa_http *http, struct event_base *loop, const char *listen, fa_error *err)
{
    http->server = evhttp_new(loop);
    if (!http->server) {
        return fa_fail_memory(err);
    }
    evhttp_set_max_headers_size(http->server, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(http->server, MAX_BODY_BYTES);
    evhttp_set_timeout(http->server, FA_HTTP_LIFETIME_SECONDS);
    /* Every method reaches the routes, which answer 405 where evhttp would say 501. */
    evhttp_set_allowed_methods(http->server, UINT16_MAX);
    evhttp_set_gencb(http->server, on_request, http);

    struct evconnlistener *listener = bind_server(http, loop, listen, err);
    http->connections =
        listener ? fa_http_connections_watch(http->server, listener, http->options.tls, err) : NULL;
    return http->connections != NULL;
}

fa_http *fa_http_create(struct event_base *loop, const fa_http_options *options, fa_error *err)
{
    fa_http *http = calloc(1, sizeof *http);
    if (!http) {
        fa_fail_memory(err);
        return NULL;
    }
    http->options = *options;
    if (!start(http, loop, options->listen, err)) {
        fa_http_free(http);
        return NULL;
    }
    return http;
}

const char *fa_http_address(const fa_http *http)
{
    return http->address.text;
}

void fa_http_free(fa_http *http)
{
    if (!http) {
        return;
    }
    fa_http_connections_free(http->connections);
    if (http->server) {
        evhttp_free(http->server);
    }
    free(http);
}

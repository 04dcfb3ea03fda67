#include "server/api/http/routes.h"

#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>

#include "core/registry.h"
#include "server/api/http/assets.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

enum {
    UNAUTHORIZED = 401
};

typedef struct {
    const fa_http_source *source;
    const char *bearer;
    const char *query;     /* or NULL */
    const fa_asset *asset; /* if the path is a file's */
} route_request;

typedef struct {
    const char *name;                                     /* its path */
    const char *content_type;                             /* NULL for the asset's own */
    int (*write)(const route_request *asked, FILE *body); /* gives the status code */
} route;

static int write_asset(const route_request *asked, FILE *body)
{
    fwrite(asked->asset->bytes, 1, asked->asset->size, body);
    return HTTP_OK;
}

static int write_health(const route_request *asked, FILE *body)
{
    (void)asked;
    fputs("ok\n", body);
    return HTTP_OK;
}

static int write_readiness(const route_request *asked, FILE *body)
{
    fa_error why_not = {0};
    bool ready = asked->source->is_ready(asked->source->context, &why_not);
    fprintf(body, "%s\n", ready ? "ready" : why_not.message);
    return ready ? HTTP_OK : HTTP_SERVUNAVAIL;
}

static int write_failure(const fa_error *err, FILE *body)
{
    fprintf(body, "%s\n", err->message);
    return err->code == FA_UNAUTHENTICATED ? UNAUTHORIZED
           : err->code == FA_INVALID       ? HTTP_BADREQUEST
           : err->code == FA_UNAVAILABLE   ? HTTP_SERVUNAVAIL
                                           : HTTP_INTERNAL;
}

static int write_metrics(const route_request *asked, FILE *body)
{
    fa_error err;
    bool ok = asked->source->write_metrics(asked->source->context, asked->bearer, body, &err);
    return ok ? HTTP_OK : write_failure(&err, body);
}

/* Takes the JSON, or else reports `err`. */
static int write_json(json_t *json, size_t flags, const fa_error *err, FILE *body)
{
    if (!json) {
        return write_failure(err, body);
    }
    bool written = json_dumpf(json, body, flags) == 0;
    json_decref(json);
    fputc('\n', body);
    return written ? HTTP_OK : HTTP_INTERNAL;
}

static int write_status(const route_request *asked, FILE *body)
{
    fa_error err;
    json_t *status = asked->source->status(asked->source->context, asked->bearer, &err);
    return write_json(status, JSON_INDENT(2), &err, body);
}

static int write_dashboard(const route_request *asked, FILE *body)
{
    fa_error err;
    json_t *activity = asked->source->activity(asked->source->context, asked->bearer, asked->query, &err);
    return write_json(activity, JSON_COMPACT | JSON_REAL_PRECISION(9), &err, body);
}

static int write_not_found(const route_request *asked, FILE *body)
{
    (void)asked;
    fputs("not found; try /, /status, /board, /metrics, /healthz or /readyz\n", body);
    return HTTP_NOTFOUND;
}

static int write_wrong_method(const route_request *asked, FILE *body)
{
    (void)asked;
    fputs("this port is read-only: use GET or HEAD\n", body);
    return HTTP_BADMETHOD;
}

static const route *route_of(const struct evhttp_request *request, route_request *asked)
{
    static const route routes[] = {
        {"/healthz", PLAIN_TEXT, write_health},
        {"/readyz", PLAIN_TEXT, write_readiness},
        {"/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics},
        {"/status", "application/json", write_status},
        {"/board", "application/json", write_dashboard},
    };
    static const fa_registry registry = FA_REGISTRY("path", routes);
    static const route asset = {NULL, NULL, write_asset};
    static const route not_found = {NULL, PLAIN_TEXT, write_not_found};
    static const route wrong_method = {NULL, PLAIN_TEXT, write_wrong_method};

    enum evhttp_cmd_type method = evhttp_request_get_command(request);
    if (method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD) {
        return &wrong_method;
    }
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = evhttp_uri_get_path(uri);
    asked->query = evhttp_uri_get_query(uri);
    asked->asset = path ? fa_asset_at(path) : NULL;
    const route *found = path ? fa_registry_find(&registry, path) : NULL;
    return found ? found : asked->asset ? &asset : &not_found;
}

static bool add_headers(struct evhttp_request *request, const char *content_type, size_t size)
{
    fa_name length = fa_name_of("%zu", size);
    const char *const headers[][2] = {
        {"Content-Type", content_type},
        {"Content-Length", length.text},
        {"Allow", "GET, HEAD"},
        {"WWW-Authenticate", "Bearer"},
        /* One request for each connection, so that a limit on its life is a limit on the request's. */
        {"Connection", "close"},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Referrer-Policy", "no-referrer"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        /* Trusted types make the browser refuse any text, such as a client's name, as markup. */
        {"Content-Security-Policy",
         "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
         "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
         "trusted-types 'none'"},
    };
    for (size_t i = 0; i < FA_COUNT(headers); i++) {
        if (evhttp_add_header(evhttp_request_get_output_headers(request), headers[i][0], headers[i][1]) !=
            0) {
            return false;
        }
    }
    return true;
}

/* evhttp would send a body even in answer to HEAD. */
static bool add_body(struct evhttp_request *request, const char *text, size_t size)
{
    return evhttp_request_get_command(request) == EVHTTP_REQ_HEAD ||
           evbuffer_add(evhttp_request_get_output_buffer(request), text, size) == 0;
}

/* Gives the status code. The caller frees `*text`. */
static int render(const route *chosen, const route_request *asked, char **text, size_t *size)
{
    FILE *body = open_memstream(text, size);
    if (!body) {
        return HTTP_INTERNAL;
    }
    int status = chosen->write(asked, body);
    bool whole = !ferror(body);
    return fclose(body) == 0 && whole ? status : HTTP_INTERNAL;
}

void fa_http_answer(const fa_http_source *source, struct evhttp_request *request, const char *bearer)
{
    route_request asked = {.source = source, .bearer = bearer};
    const route *chosen = route_of(request, &asked);
    char *text = NULL;
    size_t size = 0;
    int status = render(chosen, &asked, &text, &size);
    const char *content_type = status != HTTP_OK      ? PLAIN_TEXT
                               : chosen->content_type ? chosen->content_type
                                                      : fa_asset_content_type(asked.asset);
    if (status != HTTP_INTERNAL && add_headers(request, content_type, size) &&
        add_body(request, text, size)) {
        evhttp_send_reply(request, status, NULL, NULL);
    } else {
        evhttp_send_error(request, HTTP_INTERNAL, NULL);
    }
    free(text);
}

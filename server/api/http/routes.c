#include "server/api/http/routes.h"

#include <event2/buffer.h>
#include <event2/keyvalq_struct.h>
#include <stdlib.h>

#include "core/registry.h"
#include "rpc/json.h"
#include "server/api/dashboard/answer.h"
#include "server/api/disclosure.h"
#include "server/api/http/assets.h"
#include "server/api/http/gauges.h"
#include "server/api/topology.h"
#include "server/run/capacity.h"

#define LEAST_FOR_A_RUN (64 * FA_KIB) /* of free disk */
#define PLAIN_TEXT "text/plain; charset=utf-8"

enum {
    UNAUTHORIZED = 401
};

typedef struct {
    const fa_http_options *options;
    const char *bearer;
    const char *query;     /* or NULL */
    const fa_asset *asset; /* if the path is a file's */
    fa_run_slot *slot;     /* for a route that reads the run, unless the run is being changed */
    fa_error err;          /* why there is no slot, or why the route failed */
} route_request;

typedef struct {
    const char *name;                               /* its path */
    const char *content_type;                       /* NULL for the asset's own */
    int (*write)(route_request *asked, FILE *body); /* gives the status code */
    bool reads_run;
} route;

static int write_asset(route_request *asked, FILE *body)
{
    fwrite(asked->asset->bytes, 1, asked->asset->size, body);
    return HTTP_OK;
}

static int write_health(route_request *asked, FILE *body)
{
    (void)asked;
    fputs("ok\n", body);
    return HTTP_OK;
}

static bool takes_updates(const fa_service *service, const fa_run_slot *slot, fa_error *why_not)
{
    if (slot->is_broken) {
        return fa_fail(why_not, FA_UNAVAILABLE, "the run cannot be opened; the log says why");
    }
    if (service->topology->is_ready && !service->topology->is_ready(service->topology_context, why_not)) {
        return false;
    }
    if (slot->phase != FA_SLOT_OPEN) {
        return fa_fail(why_not, FA_UNAVAILABLE, FA_RUN_IS_CHANGING);
    }
    fa_run *run = slot->run;
    return run ? !fa_run_is_stuck(run, why_not) && fa_run_has_room_for_update(run, why_not)
               : fa_slot_has_free_space(slot, LEAST_FOR_A_RUN, why_not);
}

static int write_readiness(route_request *asked, FILE *body)
{
    bool ready = asked->slot && takes_updates(asked->options->service, asked->slot, &asked->err);
    fprintf(body, "%s\n", ready ? "ready" : asked->err.message);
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

/* The sizes, timings and refusals of requests all depend on what clients send. */
static int write_metrics(route_request *asked, FILE *body)
{
    const fa_service *service = asked->options->service;
    fa_clearance clearance;
    if (!fa_clearance_of(service, asked->slot, asked->bearer, &clearance, &asked->err)) {
        return write_failure(&asked->err, body);
    }
    fa_gauges_write_public(service, asked->slot, body);
    fa_gauges_write_certificate(asked->options->tls, body);
    if (clearance.level == FA_SEES_ALL) {
        fa_gauges_write_load(service->host, asked->slot, fa_rpc_server_connections(asked->options->rpc),
                             body);
        fa_gauges_write_groups(service, asked->slot, body);
        fa_meter_write_metrics(service->host->meter, body);
    }
    return HTTP_OK;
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

static void convert_status(void *json, const Fedagg__V1__Status *status)
{
    *(json_t **)json = fa_message_to_json(&status->base);
}

static int write_status(route_request *asked, FILE *body)
{
    const fa_service *service = asked->options->service;
    fa_clearance clearance;
    json_t *json = NULL;
    if (asked->slot && fa_clearance_of(service, asked->slot, asked->bearer, &clearance, &asked->err)) {
        fa_disclose_status(service, asked->slot, clearance, convert_status, &json);
        if (!json) {
            fa_fail_memory(&asked->err);
        }
    }
    return write_json(json, JSON_INDENT(2), &asked->err, body);
}

static int write_dashboard(route_request *asked, FILE *body)
{
    const fa_run_slot *slot = asked->slot;
    struct evkeyvalq fields;
    if (!slot || (evhttp_parse_query_str(asked->query ? asked->query : "", &fields) != 0 &&
                  !fa_fail(&asked->err, FA_INVALID, "expected a query like search=site&sort=-norm&page=2"))) {
        return write_failure(&asked->err, body);
    }
    fa_dashboard_query query = {.search = evhttp_find_header(&fields, "search"),
                                .sort = evhttp_find_header(&fields, "sort"),
                                .only = evhttp_find_header(&fields, "only"),
                                .page = evhttp_find_header(&fields, "page")};
    bool sees_all = fa_access_require_admin(&asked->options->service->access, asked->bearer, &(fa_error){0});
    const fa_run *run = slot->run;
    json_t *json = fa_dashboard_answer(sees_all ? slot->activity : NULL,
                                       run ? fa_run_options_of(run) : slot->config, &query, &asked->err);
    evhttp_clear_headers(&fields);
    return write_json(json, JSON_COMPACT | JSON_REAL_PRECISION(9), &asked->err, body);
}

static int write_not_found(route_request *asked, FILE *body)
{
    (void)asked;
    fputs("not found; try /, /status, /board, /metrics, /healthz or /readyz\n", body);
    return HTTP_NOTFOUND;
}

static int write_wrong_method(route_request *asked, FILE *body)
{
    (void)asked;
    fputs("this port is read-only: use GET or HEAD\n", body);
    return HTTP_BADMETHOD;
}

static const route *route_of(const struct evhttp_request *request, route_request *asked)
{
    static const route routes[] = {
        {"/healthz", PLAIN_TEXT, write_health},
        {"/readyz", PLAIN_TEXT, write_readiness, .reads_run = true},
        {"/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics, .reads_run = true},
        {"/status", "application/json", write_status, .reads_run = true},
        {"/board", "application/json", write_dashboard, .reads_run = true},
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
static int render(const route *chosen, route_request *asked, char **text, size_t *size)
{
    FILE *body = open_memstream(text, size);
    if (!body) {
        return HTTP_INTERNAL;
    }
    int status = chosen->write(asked, body);
    bool whole = !ferror(body);
    return fclose(body) == 0 && whole ? status : HTTP_INTERNAL;
}

void fa_http_answer(const fa_http_options *options, struct evhttp_request *request, const char *bearer)
{
    route_request asked = {.options = options, .bearer = bearer};
    const route *chosen = route_of(request, &asked);
    char *text = NULL;
    size_t size = 0;
    if (chosen->reads_run) {
        asked.slot = fa_service_acquire(options->service, (fa_run_query){.is_brief = true}, &asked.err);
    }
    int status = render(chosen, &asked, &text, &size);
    fa_slot_release(asked.slot);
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

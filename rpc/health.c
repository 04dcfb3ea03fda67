#include "rpc/health.h"

#include <stdlib.h>
#include <string.h>

#include "grpc/health/v1/health.pb-c.h"

typedef Grpc__Health__V1__HealthCheckResponse__ServingStatus serving_status;

#define SERVING GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING
#define NOT_SERVING GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING
#define SERVICE_UNKNOWN GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVICE_UNKNOWN

typedef struct fa_health_call {
    LIST_ENTRY(fa_health_call) link;
    fa_health *health;
    fa_call *call;
    bool watching;
    serving_status status;
} fa_health_call;

static const fa_error stopping = {FA_UNAVAILABLE, "the server is stopping"};

static serving_status status_of(const fa_health *health, const ProtobufCMessage *request)
{
    const char *service = ((const Grpc__Health__V1__HealthCheckRequest *)request)->service;
    size_t length = strlen(service);
    bool known = length == 0;
    for (size_t i = 0; !known && i < health->options->route_count; i++) {
        const char *path = health->options->routes[i].method->path;
        known = strncmp(path + 1, service, length) == 0 && path[1 + length] == '/';
    }
    if (!known) {
        return SERVICE_UNKNOWN;
    }
    return health->stopping ? NOT_SERVING : SERVING;
}

static void answer(fa_health_call *self, serving_status status)
{
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = status;
    self->status = status;
    fa_call_send(self->call, &response.base);
}

static void on_check(void *context, const ProtobufCMessage *request)
{
    fa_health_call *self = context;
    serving_status status = status_of(self->health, request);
    if (status == SERVICE_UNKNOWN) {
        fa_call_finish(self->call, &(fa_error){FA_NOT_FOUND, "there is no such service"});
        return;
    }
    answer(self, status);
    fa_call_finish(self->call, NULL);
}

static void on_watch(void *context, const ProtobufCMessage *request)
{
    fa_health_call *self = context;
    answer(self, status_of(self->health, request));
    if (self->health->stopping) {
        fa_call_finish(self->call, &stopping);
        return;
    }
    self->watching = true;
    LIST_INSERT_HEAD(&self->health->watchers, self, link);
}

static void on_close(void *context, const fa_error *outcome)
{
    (void)outcome;
    fa_health_call *self = context;
    if (self->watching) {
        LIST_REMOVE(self, link);
    }
    free(self);
}

static void *open_call(void *service, fa_call *call, fa_error *err)
{
    fa_health_call *self = malloc(sizeof *self);
    if (!self) {
        fa_fail_memory(err);
        return NULL;
    }
    *self = (fa_health_call){.health = service, .call = call};
    return self;
}

void fa_health_stop(fa_health *health)
{
    health->stopping = true;
    fa_health_call *watcher;
    LIST_FOREACH (watcher, &health->watchers, link) {
        if (watcher->status == SERVING) {
            answer(watcher, NOT_SERVING);
        }
        fa_call_finish(watcher->call, &stopping);
    }
}

#define METHOD(name)                                                                                         \
    FA_METHOD("/grpc.health.v1.Health/" name, grpc__health__v1, health_check_request, health_check_response)

static const fa_method check = {METHOD("Check")};
static const fa_method watch = {METHOD("Watch")};
static const fa_call_handler check_handler = {.on_message = on_check, .on_close = on_close};
static const fa_call_handler watch_handler = {.on_message = on_watch, .on_close = on_close};

const fa_route fa_health_routes[] = {
    {&check, &check_handler, open_call},
    {&watch, &watch_handler, open_call},
};

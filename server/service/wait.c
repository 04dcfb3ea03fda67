/* Wait: heartbeats, until the round has something for this client. */
#include <stdlib.h>

#include "rpc/aggregator.h"
#include "server/service/exchange.h"

typedef struct {
    fa_exchange exchange;
    fa_question question; /* its client is NULL until the request has come */
    char client[FA_MAX_CLIENT_NAME + 1];
    bool no_wait;
} wait_call;

static void send_heartbeat(const fa_exchange *exchange)
{
    Fedagg__V1__Heartbeat heartbeat = fa_service_heartbeat(exchange->service);
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__WAIT_RESPONSE__ANSWER_HEARTBEAT;
    response.heartbeat = &heartbeat;
    fa_call_send(exchange->call, &response.base);
}

/* One entry of a task's config, with all that it points to. */
typedef struct {
    fa_setting parsed;
    Fedagg__V1__Setting value;
    Fedagg__V1__Task__ConfigEntry entry;
} setting_row;

static Fedagg__V1__Task__ConfigEntry *fill_setting(setting_row *row)
{
    const fa_setting *setting = &row->parsed;
    Fedagg__V1__Setting *value = &row->value;
    fedagg__v1__setting__init(value);
    if (setting->kind == FA_SETTING_TEXT) {
        value->value_case = FEDAGG__V1__SETTING__VALUE_TEXT;
        value->text = row->parsed.text;
    } else if (setting->kind == FA_SETTING_INTEGER) {
        value->value_case = FEDAGG__V1__SETTING__VALUE_INTEGER;
        value->integer = setting->integer;
    } else if (setting->kind == FA_SETTING_NUMBER) {
        value->value_case = FEDAGG__V1__SETTING__VALUE_NUMBER;
        value->number = setting->number;
    } else {
        value->value_case = FEDAGG__V1__SETTING__VALUE_FLAG;
        value->flag = setting->integer != 0;
    }
    fedagg__v1__task__config_entry__init(&row->entry);
    row->entry.key = row->parsed.key;
    row->entry.value = value;
    return &row->entry;
}

static bool send_task(const fa_exchange *exchange, const fa_actions *actions, fa_error *err)
{
    const fa_text_list *settings = &exchange->service->host->config->settings;
    Fedagg__V1__Task__ConfigEntry *config[FA_MAX_REPEATS];
    setting_row *rows = calloc(settings->count + 1, sizeof *rows);
    if (!rows) {
        return fa_fail_memory(err);
    }
    Fedagg__V1__Task task = FEDAGG__V1__TASK__INIT;
    task.run_id = exchange->service->host->state.run_id.text;
    task.round = actions->round;
    task.base_version = actions->round - 1;
    task.rounds = fa_service_progress(exchange->service).rounds;
    task.config = config;
    for (size_t i = 0; i < settings->count && fa_setting_parse(settings->items[i], &rows[i].parsed, err);
         i++) {
        config[task.n_config++] = fill_setting(&rows[i]);
    }
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = actions->verdict == FA_RESEND     ? FEDAGG__V1__WAIT_RESPONSE__ANSWER_RESEND
                           : actions->verdict == FA_EVALUATE ? FEDAGG__V1__WAIT_RESPONSE__ANSWER_EVALUATE
                                                             : FEDAGG__V1__WAIT_RESPONSE__ANSWER_TASK;
    response.task = &task; /* all three share this place */
    fa_call_send(exchange->call, &response.base);
    free(rows);
    return true;
}

static void send_finished(const fa_exchange *exchange, uint64_t version)
{
    Fedagg__V1__Finished finished = FEDAGG__V1__FINISHED__INIT;
    finished.run_id = exchange->service->host->state.run_id.text;
    finished.version = version;
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__WAIT_RESPONSE__ANSWER_FINISHED;
    response.finished = &finished;
    fa_call_send(exchange->call, &response.base);
}

static void advance(fa_exchange *exchange)
{
    wait_call *self = (wait_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange) || !self->question.client) {
        return;
    }
    fa_error err;
    fa_run *run = exchange->service->run;
    fa_actions actions = run ? fa_run_ask(run, &self->question, &err) : (fa_actions){FA_HOLD};
    bool ok = actions.verdict != FA_REFUSE;
    if (actions.verdict == FA_HOLD) {
        if (fa_exchange_idle(exchange)) {
            send_heartbeat(exchange);
        }
    } else if (actions.verdict == FA_FINISH) {
        send_finished(exchange, actions.round);
    } else if (ok) {
        ok = send_task(exchange, &actions, &err);
    }
    if (actions.verdict != FA_HOLD || self->no_wait) {
        fa_exchange_finish(exchange, ok ? NULL : &err);
    }
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    wait_call *self = context;
    const Fedagg__V1__WaitRequest *request = (const Fedagg__V1__WaitRequest *)message;
    fa_exchange_enter(&self->exchange);
    fa_error err;
    if ((fa_service_run(self->exchange.service, request->run_id, &err) || err.code == FA_NO_MODEL) &&
        fa_check_client_name(request->client, &err)) {
        snprintf(self->client, sizeof self->client, "%s", request->client);
        self->question =
            (fa_question){self->client, request->after_round, request->pushed_round, request->evaluates};
        self->no_wait = request->no_wait;
    } else {
        fa_exchange_finish(&self->exchange, &err);
    }
    fa_exchange_leave(&self->exchange);
}

static void *open_wait(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {.name = "Wait", .size = sizeof(wait_call), .advance = advance};
    return fa_exchange_open(&type, service, call, "Await", err);
}

static const fa_call_handler handler = {.on_message = on_message, .on_close = fa_exchange_closed};

const fa_route fa_route_wait = {&fa_method_wait, &handler, open_wait};

/* StartRun: checks the command, takes in its model if it has one, and hands both to the run table. */

#include "server/aggregate/rules/rule.h"
#include "server/api/grpc/exchange.h"
#include "server/api/grpc/model_upload.h"
#include "server/run/table/run_config.h"
#include "server/run/table/table.h"

enum {
    MOST_OPTION_BYTES = 16 << 10
};

typedef enum {
    UNASKED,
    RECEIVING,
    CHECKING,
    STARTING,
} start_step;

typedef struct {
    fa_exchange exchange;
    start_step step;
    fa_table_command command;
    fa_run_config *run_config;
    fa_model_upload upload;
} start_call;

static void send_result(start_call *self)
{
    fa_model_upload_send_result(self->exchange.call, self->command.run.id.text,
                                !self->command.repeated && self->command.model);
    fa_exchange_finish(&self->exchange, NULL);
}

static bool copy_command(fa_run_entry *run, const Fedagg__V1__RunOrder *command, fa_error *err)
{
    if (!fa_check_run_name(command ? command->name : "", err) || !command) {
        return false;
    }
    if (fedagg__v1__run_order__get_packed_size(command) > MOST_OPTION_BYTES) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a run's options take at most %s",
                       fa_name_bytes(MOST_OPTION_BYTES).text);
    }
    snprintf(run->name, sizeof run->name, "%s", command->name);
    run->command_id = command->order_id;
    run->options = json_array();
    bool ok = run->options != NULL;
    for (size_t i = 0; ok && i < command->n_options; i++) {
        ok = json_array_append_new(run->options, json_string(command->options[i])) == 0;
    }
    return ok || fa_fail_memory(err);
}

/* This check saves the admin from uploading a model in vain. The table checks again when it takes the
 * command. */
static bool review(start_call *self, fa_error *err)
{
    fa_service *service = self->exchange.service;
    const fa_run_entry *run = &self->command.run;
    self->run_config = fa_run_config_create(service->host->daemon_config, run->name, run->options, err);
    return self->run_config && fa_run_table_review_start(service->run_table, &self->command, err);
}

static bool describe(start_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(&self->run_config->config.aggregate, NULL);
    return fa_model_upload_describe(&self->upload, header, &self->run_config->config, &rules,
                                    self->exchange.call, err);
}

static bool read_first_header(start_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    self->step = RECEIVING;
    self->command = fa_service_command(self->exchange.service, self->exchange.call, FA_START_RUN);
    if (!copy_command(&self->command.run, header->start, err) || !review(self, err)) {
        return false;
    }
    if (self->command.repeated) {
        send_result(self);
    } else if (header->n_tensors == 0 && header->n_metadata == 0 && !header->more) {
        self->step = CHECKING;
        fa_call_expect_input(self->exchange.call, false);
    } else {
        fa_exchange_phase(&self->exchange, "Receive");
        return describe(self, header, err);
    }
    return true;
}

static bool read_message(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    start_call *self = (start_call *)exchange;
    const Fedagg__V1__InitRequest *request = (const Fedagg__V1__InitRequest *)message;
    if (request->part_case != FEDAGG__V1__INIT_REQUEST__PART_HEADER || self->step > RECEIVING ||
        self->upload.model) {
        return fa_model_upload_read_message(&self->upload, request, err);
    }
    return self->step == UNASKED ? read_first_header(self, request->header, err)
                                 : describe(self, request->header, err);
}

static bool check_model(void *context, fa_error *err)
{
    const start_call *self = context;
    return fa_model_upload_check(&self->upload, &self->run_config->config,
                                 self->exchange.service->host->factory, err);
}

static bool read_end(fa_exchange *exchange, fa_error *err)
{
    start_call *self = (start_call *)exchange;
    if (self->step > RECEIVING) {
        return true;
    }
    if (!fa_model_upload_read_end(&self->upload, err)) {
        return false;
    }
    self->step = CHECKING;
    fa_exchange_dispatch(&self->exchange, check_model);
    return true;
}

static void advance(fa_exchange *exchange)
{
    start_call *self = (start_call *)exchange;
    if (exchange->away || (self->step < STARTING && fa_exchange_stop_if_asked(exchange))) {
        return;
    }
    if (!exchange->job.ok) {
        fa_exchange_finish(exchange, &exchange->job_error);
    } else if (self->step == STARTING) {
        send_result(self);
    } else if (self->step == CHECKING) {
        self->step = STARTING;
        self->command.model = self->upload.model;
        self->command.job = fa_exchange_hand_over(exchange);
        fa_exchange_phase(exchange, "Commit");
        fa_run_table_submit(exchange->service->run_table, &self->command);
    }
}

static bool read_bulk(fa_exchange *exchange, const uint8_t *data, size_t size, fa_error *err)
{
    return fa_model_upload_read_bulk(&((start_call *)exchange)->upload, data, size, err);
}

static void destroy(fa_exchange *exchange)
{
    start_call *self = (start_call *)exchange;
    fa_model_upload_clear(&self->upload);
    fa_run_config_free(self->run_config);
    json_decref(self->command.run.options);
}

static const fa_exchange_type type = {.name = "StartRun",
                                      .first_phase = "Admit",
                                      .size = sizeof(start_call),
                                      .read = read_message,
                                      .read_bulk = read_bulk,
                                      .read_end = read_end,
                                      .advance = advance,
                                      .destroy = destroy};
const fa_route fa_route_start_run = FA_EXCHANGE_ROUTE(fa_method_start_run, type);

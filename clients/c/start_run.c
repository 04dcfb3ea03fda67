#include "clients/c/start_run.h"

#include "clients/c/exchange.h"
#include "clients/c/payload.h"
#include "core/checked.h"
#include "rpc/aggregator.h"

/* With the longest names and shapes, so many still make a small message. */
enum {
    TENSORS_A_MESSAGE = 16
};

typedef struct {
    fa_client_call exchange;
    Fedagg__V1__RunOrder *command;
    const fa_model *model;
    fa_payload payload;
    bool is_admitted, is_sending;
    fa_run_id *run;
    bool takes_roles, supplied;
} starting;

static void send_header(fa_call *call, Fedagg__V1__InitHeader *header, bool more)
{
    Fedagg__V1__InitRequest request = FEDAGG__V1__INIT_REQUEST__INIT;
    request.part_case = FEDAGG__V1__INIT_REQUEST__PART_HEADER;
    request.header = header;
    header->more = more;
    fa_call_send(call, &request.base);
}

static void send_metadata(fa_call *call, const fa_model *model)
{
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(model, &count);
    for (size_t i = 0; i < count; i++) {
        Fedagg__V1__InitHeader__MetadataEntry entry = FEDAGG__V1__INIT_HEADER__METADATA_ENTRY__INIT;
        entry.key = (char *)pairs[i].key;
        entry.value = (char *)pairs[i].value;
        Fedagg__V1__InitHeader header = FEDAGG__V1__INIT_HEADER__INIT;
        header.metadata = (Fedagg__V1__InitHeader__MetadataEntry *[]){&entry};
        header.n_metadata = 1;
        send_header(call, &header, true);
    }
}

static void send_tensors(fa_call *call, const fa_payload *payload)
{
    size_t sent = 0;
    do {
        Fedagg__V1__Tensor tensors[TENSORS_A_MESSAGE];
        Fedagg__V1__Tensor *rows[TENSORS_A_MESSAGE];
        Fedagg__V1__InitHeader header = FEDAGG__V1__INIT_HEADER__INIT;
        header.tensors = rows;
        header.n_tensors = fa_min(payload->count - sent, TENSORS_A_MESSAGE);
        for (size_t i = 0; i < header.n_tensors; i++) {
            tensors[i] = fa_tensor_to_wire(payload->items[sent++].tensor);
            rows[i] = &tensors[i];
        }
        send_header(call, &header, sent < payload->count);
    } while (sent < payload->count);
}

/* An admission may have taken tensors out of the last attempt's payload. */
static bool begin(fa_client_call *exchange, fa_error *err)
{
    starting *self = FA_OWNER(exchange, starting, exchange);
    fa_payload_clear(&self->payload);
    if (self->model &&
        !fa_payload_init(&self->payload, fa_model_tensors(self->model), fa_model_count(self->model), err)) {
        return false;
    }
    self->is_admitted = self->is_sending = false;
    Fedagg__V1__InitHeader header = FEDAGG__V1__INIT_HEADER__INIT;
    header.start = self->command;
    header.takes_roles = self->takes_roles;
    header.client = self->command ? header.client : (char *)exchange->client->options.name;
    send_header(exchange->call, &header, self->model != NULL);
    if (self->model) {
        send_metadata(exchange->call, self->model);
        send_tensors(exchange->call, &self->payload);
    } else {
        fa_call_end(exchange->call);
    }
    return true;
}

static void send_more(fa_client_call *exchange)
{
    starting *self = FA_OWNER(exchange, starting, exchange);
    fa_payload *payload = &self->payload;
    if (!self->is_sending) {
        return;
    }
    fa_payload_send(payload, exchange->call);
    fa_client_report_progress(exchange->client, payload->position, payload->size);
    self->is_sending = payload->position < payload->size;
    if (!self->is_sending) {
        fa_digest digest = fa_payload_digest(payload);
        Fedagg__V1__InitRequest request = FEDAGG__V1__INIT_REQUEST__INIT;
        request.part_case = FEDAGG__V1__INIT_REQUEST__PART_DIGEST;
        request.digest = fa_digest_as_bytes(&digest);
        fa_call_send(exchange->call, &request.base);
        fa_call_end(exchange->call);
    }
}

static bool withhold(fa_payload *payload, const Fedagg__V1__Admission *admission, fa_error *err)
{
    for (size_t i = 0; i < admission->n_withheld; i++) {
        if (admission->withheld[i] >= payload->count) {
            return fa_fail(err, FA_MALFORMED, "the server withholds a tensor that is not in the header");
        }
        fa_payload_item *item = &payload->items[admission->withheld[i]];
        payload->size -= item->value_bytes;
        item->value_bytes = 0;
    }
    return true;
}

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    starting *self = FA_OWNER(exchange, starting, exchange);
    const Fedagg__V1__InitResponse *response = (const Fedagg__V1__InitResponse *)message;
    if (response->answer_case == FEDAGG__V1__INIT_RESPONSE__ANSWER_RESULT) {
        fa_call_end(exchange->call);
        self->supplied = response->result->supplied;
        exchange->answered = fa_run_id_set(self->run, response->result->run_id, err);
        return exchange->answered;
    }
    if (response->answer_case == FEDAGG__V1__INIT_RESPONSE__ANSWER_ADMISSION && self->model) {
        if (self->is_admitted) {
            return fa_fail(err, FA_MALFORMED, "the server admitted the model twice");
        }
        if (!withhold(&self->payload, response->admission, err)) {
            return false;
        }
        self->is_admitted = true;
        self->is_sending = true;
        send_more(exchange);
    }
    return true;
}

bool fa_admin_start_run(fa_client *client, Fedagg__V1__RunOrder *command, const fa_model *model,
                        fa_run_id *run, fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_start_run, begin, on_message,
                                               .on_writable = send_more};
    starting self = {{client, &steps}, command, model, .run = run};
    bool ok = fa_client_call_run(&self.exchange, err);
    fa_payload_clear(&self.payload);
    return ok;
}

bool fa_client_initialize(fa_client *client, const fa_model *model, bool takes_roles, bool *supplied,
                          fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_initialize, begin, on_message,
                                               .on_writable = send_more};
    fa_run_id run;
    starting self = {{client, &steps}, .model = model, .run = &run, .takes_roles = takes_roles};
    bool ok = fa_client_call_run(&self.exchange, err);
    fa_payload_clear(&self.payload);
    *supplied = self.supplied;
    return ok;
}

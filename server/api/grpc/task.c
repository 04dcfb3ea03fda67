#include "server/api/grpc/task.h"

#include "server/aggregate/rules/rule.h"

Fedagg__V1__Heartbeat fa_heartbeat_of(const fa_run_slot *slot)
{
    fa_run_summary progress = fa_slot_summarize(slot);
    Fedagg__V1__Heartbeat heartbeat = FEDAGG__V1__HEARTBEAT__INIT;
    heartbeat.open_round = progress.open_round;
    heartbeat.accepted = progress.accepted;
    heartbeat.clients_per_round = progress.clients_per_round;
    return heartbeat;
}

Fedagg__V1__Task fa_task_of(const fa_run_slot *slot, uint64_t round)
{
    Fedagg__V1__Task task = FEDAGG__V1__TASK__INIT;
    task.run_id = (char *)slot->state.run_id.text;
    task.round = round;
    task.base_version = round - 1;
    task.rounds = fa_slot_summarize(slot).rounds;
    task.lora = fa_rule_of(&slot->config->aggregate)->may_be_shorter != NULL;
    return task;
}

void fa_send_finished(fa_call *call, unsigned field, const char *run_id, uint64_t version)
{
    Fedagg__V1__Finished finished = FEDAGG__V1__FINISHED__INIT;
    finished.run_id = (char *)run_id;
    finished.version = version;
    fa_call_send_part(call, field, &finished.base);
}

typedef struct {
    fa_call *call;
    unsigned field;
    const ProtobufCMessage *part;
} sending;

static void send_part(void *context)
{
    const sending *self = context;
    fa_call_send_part(self->call, self->field, self->part);
}

bool fa_send_configured(const fa_run_slot *slot, fa_call *call, unsigned field, const ProtobufCMessage *part,
                        Fedagg__V1__Task *task, const char *client, fa_error *err)
{
    return fa_slot_give_task(slot, task, client, send_part, &(sending){call, field, part}, err);
}

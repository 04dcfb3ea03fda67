#include <stdlib.h>

#include "rpc/message.h"
#include "server/cluster/etcd/call.h"
#include "server/cluster/etcd/keys.h"

typedef struct {
    Etcdserverpb__RequestOp op;
    Etcdserverpb__PutRequest put;
    Etcdserverpb__DeleteRangeRequest removal;
    fa_etcd_range range;
} step;

/* A transaction as etcd takes it, with the memory that it points to. */
typedef struct {
    Etcdserverpb__TxnRequest request;
    Etcdserverpb__Compare compares[FA_ETCD_MAX_STEPS], *compare_list[FA_ETCD_MAX_STEPS];
    step steps[FA_ETCD_MAX_STEPS];
    Etcdserverpb__RequestOp *op_list[FA_ETCD_MAX_STEPS];
} txn_request;

static bool add_condition(txn_request *self, const fa_etcd *etcd, const fa_etcd_condition *condition,
                          fa_error *err)
{
    size_t index = self->request.n_compare++;
    Etcdserverpb__Compare *compare = self->compare_list[index] = &self->compares[index];
    etcdserverpb__compare__init(compare);
    if (condition->kind == FA_ETCD_MODIFIED_AT) {
        compare->result = ETCDSERVERPB__COMPARE__COMPARE_RESULT__EQUAL;
        compare->target = ETCDSERVERPB__COMPARE__COMPARE_TARGET__MOD;
        compare->target_union_case = ETCDSERVERPB__COMPARE__TARGET_UNION_MOD_REVISION;
        compare->mod_revision = condition->number;
    } else {
        compare->result = ETCDSERVERPB__COMPARE__COMPARE_RESULT__LESS;
        compare->target = ETCDSERVERPB__COMPARE__COMPARE_TARGET__VERSION;
        compare->target_union_case = ETCDSERVERPB__COMPARE__TARGET_UNION_VERSION;
        compare->version = condition->number;
    }
    compare->key = fa_etcd_key(etcd, condition->key);
    return compare->key.data || fa_fail_memory(err);
}

static bool add_change(txn_request *self, const fa_etcd *etcd, const fa_etcd_change *change, fa_error *err)
{
    size_t index = self->request.n_success++;
    step *next = &self->steps[index];
    *next = (step){ETCDSERVERPB__REQUEST_OP__INIT, ETCDSERVERPB__PUT_REQUEST__INIT,
                   ETCDSERVERPB__DELETE_RANGE_REQUEST__INIT};
    self->op_list[index] = &next->op;
    if (!fa_etcd_range_init(&next->range, etcd, change->key, err)) {
        return false;
    }
    if (change->kind == FA_ETCD_PUT) {
        next->op.request_case = ETCDSERVERPB__REQUEST_OP__REQUEST_REQUEST_PUT;
        next->op.request_put = &next->put;
        next->put.key = next->range.first;
        next->put.lease = change->lease;
        return !change->value || fa_message_pack(change->value, &next->put.value, err);
    }
    next->op.request_case = ETCDSERVERPB__REQUEST_OP__REQUEST_REQUEST_DELETE_RANGE;
    next->op.request_delete_range = &next->removal;
    next->removal.key = next->range.first;
    if (change->kind == FA_ETCD_DELETE_ALL) {
        next->removal.range_end = next->range.end;
    }
    return true;
}

static bool fill(txn_request *self, const fa_etcd *etcd, const fa_etcd_transaction *transaction,
                 fa_error *err)
{
    etcdserverpb__txn_request__init(&self->request);
    self->request.compare = self->compare_list;
    self->request.success = self->op_list;
    bool ok = true;
    for (size_t i = 0; ok && i < transaction->condition_count; i++) {
        ok = add_condition(self, etcd, &transaction->conditions[i], err);
    }
    for (size_t i = 0; ok && i < transaction->change_count; i++) {
        ok = add_change(self, etcd, &transaction->changes[i], err);
    }
    return ok;
}

static void free_request(txn_request *self)
{
    for (size_t i = 0; i < self->request.n_compare; i++) {
        free(self->compares[i].key.data);
    }
    for (size_t i = 0; i < self->request.n_success; i++) {
        fa_etcd_range_clear(&self->steps[i].range);
        free(self->steps[i].put.value.data);
    }
    free(self);
}

static bool take_revision(void *context, const ProtobufCMessage *message, fa_error *err)
{
    (void)err;
    const Etcdserverpb__TxnResponse *response = (const Etcdserverpb__TxnResponse *)message;
    *(int64_t *)context = response->succeeded ? response->header->revision : 0;
    return true;
}

bool fa_etcd_transact(fa_etcd *etcd, const fa_etcd_transaction *transaction, int64_t *revision, fa_error *err)
{
    if (transaction->condition_count > FA_ETCD_MAX_STEPS || transaction->change_count > FA_ETCD_MAX_STEPS) {
        return fa_fail(err, FA_LIMIT_EXCEEDED,
                       "a transaction of etcd has at most %d conditions and %d changes", FA_ETCD_MAX_STEPS,
                       FA_ETCD_MAX_STEPS);
    }
    txn_request *self = malloc(sizeof *self);
    if (!self) {
        return fa_fail_memory(err);
    }
    bool ok = fill(self, etcd, transaction, err) &&
              fa_etcd_ask(etcd, &fa_etcd_method_txn, &self->request.base, take_revision, revision, err);
    free_request(self);
    return ok;
}

bool fa_etcd_compact(fa_etcd *etcd, int64_t revision, fa_error *err)
{
    Etcdserverpb__CompactionRequest request = ETCDSERVERPB__COMPACTION_REQUEST__INIT;
    request.revision = revision;
    fa_error failure;
    if (fa_etcd_ask(etcd, &fa_etcd_method_compact, &request.base, NULL, NULL, &failure) ||
        failure.code == FA_OUT_OF_RANGE) {
        return true;
    }
    *err = failure;
    return false;
}

#include "server/run/secure/answer.h"

typedef struct {
    Fedagg__V1__IndexedBytes items[FA_GROUP_MAX], *rows[FA_GROUP_MAX];
    size_t count;
} indexed_list;

/* A response, with all that it may point to. */
typedef struct {
    Fedagg__V1__SecureResponse response;
    union {
        Fedagg__V1__Group group;
        Fedagg__V1__Adverts adverts;
        Fedagg__V1__SealedShares shares;
        Fedagg__V1__Survivors survivors;
        Fedagg__V1__Confirmations confirmations;
    };
    Fedagg__V1__Advert advert_items[FA_GROUP_MAX], *advert_rows[FA_GROUP_MAX];
    uint32_t indices[FA_GROUP_MAX];
    indexed_list list;

    const fa_group_member *senders[FA_GROUP_MAX]; /* those who answered in the phase */
    size_t sender_count;
} answer;

static void add(indexed_list *list, uint32_t index, ProtobufCBinaryData value)
{
    Fedagg__V1__IndexedBytes *item = list->rows[list->count] = &list->items[list->count];
    fedagg__v1__indexed_bytes__init(item);
    item->index = index;
    item->value = value;
    list->count++;
}

static void give_group(answer *self, const fa_group *group)
{
    fedagg__v1__group__init(self->response.group = &self->group);
    self->response.answer_case = FEDAGG__V1__SECURE_RESPONSE__ANSWER_GROUP;
    self->group.number = group->number;
    self->group.attempt = group->attempt;
}

static void give_adverts(answer *self)
{
    for (size_t i = 0; i < self->sender_count; i++) {
        self->advert_items[i] = fa_member_advert_message(self->senders[i]);
        self->advert_rows[i] = &self->advert_items[i];
    }
    fedagg__v1__adverts__init(self->response.adverts = &self->adverts);
    self->response.answer_case = FEDAGG__V1__SECURE_RESPONSE__ANSWER_ADVERTS;
    self->adverts.n_adverts = self->sender_count;
    self->adverts.adverts = self->advert_rows;
}

/* A sender's message has no share for the sender itself. */
static void give_shares(answer *self, const fa_group_member *recipient)
{
    for (size_t i = 0; i < self->sender_count; i++) {
        const fa_group_member *sender = self->senders[i];
        size_t place = recipient->index - (recipient->index > sender->index);
        if (sender != recipient) {
            uint8_t *sealed = sender->messages[FA_GROUP_SHARE].data + place * FA_SEALED_BYTES;
            add(&self->list, sender->index, (ProtobufCBinaryData){FA_SEALED_BYTES, sealed});
        }
    }
    fedagg__v1__sealed_shares__init(self->response.shares = &self->shares);
    self->response.answer_case = FEDAGG__V1__SECURE_RESPONSE__ANSWER_SHARES;
    self->shares.n_shares = self->list.count;
    self->shares.shares = self->list.rows;
}

static void give_survivors(answer *self)
{
    for (size_t i = 0; i < self->sender_count; i++) {
        self->indices[i] = self->senders[i]->index;
    }
    fedagg__v1__survivors__init(self->response.survivors = &self->survivors);
    self->response.answer_case = FEDAGG__V1__SECURE_RESPONSE__ANSWER_SURVIVORS;
    self->survivors.n_indices = self->sender_count;
    self->survivors.indices = self->indices;
}

static void give_confirmations(answer *self)
{
    for (size_t i = 0; i < self->sender_count; i++) {
        fa_group_message signature = self->senders[i]->messages[FA_GROUP_CONFIRM];
        add(&self->list, self->senders[i]->index, (ProtobufCBinaryData){signature.size, signature.data});
    }
    fedagg__v1__confirmations__init(self->response.confirmations = &self->confirmations);
    self->response.answer_case = FEDAGG__V1__SECURE_RESPONSE__ANSWER_CONFIRMATIONS;
    self->confirmations.n_signatures = self->list.count;
    self->confirmations.signatures = self->list.rows;
}

void fa_answer_step(const fa_secure_message *message, const fa_group *group, const fa_group_member *member,
                    fa_answer_user *use, void *context)
{
    answer self = {.response = FEDAGG__V1__SECURE_RESPONSE__INIT};
    self.sender_count = fa_group_answers(group, message->phase, self.senders);
    if (message->kind == FA_GROUPS_READY) {
        give_group(&self, group);
    } else if (message->phase == FA_GROUP_ADVERTISE) {
        give_adverts(&self);
    } else if (message->phase == FA_GROUP_SHARE) {
        give_shares(&self, member);
    } else if (message->phase == FA_GROUP_UPLOAD) {
        give_survivors(&self);
    } else {
        give_confirmations(&self);
    }
    use(context, &self.response);
}

void fa_answer_outcome(fa_groups_verdict verdict, const char *reason, uint64_t sites, fa_answer_user *use,
                       void *context)
{
    Fedagg__V1__Outcome outcome = FEDAGG__V1__OUTCOME__INIT;
    outcome.state = verdict == FA_GROUPS_COUNTED       ? FEDAGG__V1__OUTCOME__STATE__COUNTED
                    : verdict == FA_GROUPS_START_AGAIN ? FEDAGG__V1__OUTCOME__STATE__START_AGAIN
                                                       : FEDAGG__V1__OUTCOME__STATE__LEFT_OUT;
    outcome.reason = reason ? (char *)reason : outcome.reason;
    outcome.sites = verdict == FA_GROUPS_COUNTED ? sites : 0;
    Fedagg__V1__SecureResponse response = FEDAGG__V1__SECURE_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__SECURE_RESPONSE__ANSWER_OUTCOME;
    response.outcome = &outcome;
    use(context, &response);
}

#include "server/store/secure_files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"
#include "rpc/message.h"
#include "secure/protocol.h"
#include "server/store/records.h"

#define TASK_SUFFIX ".task"
#define GROUP_INFIX ".group-"

enum {
    GROUP_FORMAT = 1,
    HIGHEST_NUMBER = 1 << 16, /* a round has far fewer groups */
};

static fa_path task_path(const fa_state *state, uint64_t round)
{
    return fa_path_of("%s/%06" PRIu64 TASK_SUFFIX, state->journal.text, round);
}

static fa_path group_path(const fa_state *state, uint64_t round, uint64_t number)
{
    return fa_path_of("%s/%06" PRIu64 GROUP_INFIX "%" PRIu64, state->journal.text, round, number);
}

static bool parse_group_name(const char *name, uint64_t *round, uint64_t *number)
{
    const char *rest = fa_parse_file_number(name, round);
    *number = 0;
    return strncmp(rest, GROUP_INFIX, strlen(GROUP_INFIX)) == 0 &&
           !*fa_parse_file_number(rest + strlen(GROUP_INFIX), number) && *number > 0;
}

/* ---- A group and its record */

typedef struct {
    Fedagg__Store__Member message;
    protobuf_c_boolean answered[FA_GROUP_STEPS];
    ProtobufCBinaryData messages[FA_GROUP_STEPS];
} member_row;

static Fedagg__Store__Member *describe_member(const fa_group_member *member, member_row *row)
{
    for (size_t step = 0; step < FA_GROUP_STEPS; step++) {
        row->answered[step] = member->answered[step];
        row->messages[step] = (ProtobufCBinaryData){member->messages[step].size, member->messages[step].data};
    }
    Fedagg__Store__Member *message = &row->message;
    fedagg__store__member__init(message);
    message->name = (char *)member->name;
    message->ready_id = member->ready_id;
    message->has_dropped = member->has_dropped;
    message->n_answered = message->n_messages = FA_GROUP_STEPS;
    message->answered = row->answered;
    message->messages = row->messages;
    return message;
}

fa_group_record *fa_group_record_create(const fa_group *group, fa_error *err)
{
    member_row rows[FA_GROUP_MAX];
    Fedagg__Store__Member *members[FA_GROUP_MAX];
    for (size_t i = 0; i < group->member_count; i++) {
        members[i] = describe_member(&group->members[i], &rows[i]);
    }
    fa_group_record record = FEDAGG__STORE__GROUP__INIT;
    record.format = GROUP_FORMAT;
    record.number = group->number;
    record.attempt = group->attempt;
    record.attempts = group->attempts;
    record.phase = group->phase;
    record.may_retry = group->may_retry;
    record.elapsed = group->elapsed;
    record.reason = (char *)group->reason;
    record.n_members = group->member_count;
    record.members = members;
    return fa_message_copy(&record.base, err);
}

void fa_group_record_free(fa_group_record *record)
{
    fedagg__store__group__free_unpacked(record, NULL);
}

static bool view_member(const Fedagg__Store__Member *stored, fa_group_member *member, fa_error *err)
{
    if (strlen(stored->name) >= sizeof member->name || stored->n_answered != FA_GROUP_STEPS ||
        stored->n_messages != FA_GROUP_STEPS) {
        return fa_fail(err, FA_CORRUPT, "it is corrupt: a member is malformed");
    }
    snprintf(member->name, sizeof member->name, "%s", stored->name);
    member->ready_id = stored->ready_id;
    member->has_dropped = stored->has_dropped;
    for (size_t step = 0; step < FA_GROUP_STEPS; step++) {
        member->answered[step] = stored->answered[step];
        member->messages[step] = (fa_group_message){stored->messages[step].data, stored->messages[step].len};
    }
    return true;
}

bool fa_group_record_view(const fa_group_record *record, fa_group *group, fa_error *err)
{
    *group = (fa_group){.number = record->number,
                        .attempt = record->attempt,
                        .attempts = record->attempts,
                        .phase = (fa_group_phase)record->phase,
                        .may_retry = record->may_retry,
                        .elapsed = record->elapsed,
                        .member_count = record->n_members};
    snprintf(group->reason, sizeof group->reason, "%s", record->reason);
    if (record->n_members > FA_GROUP_MAX || record->phase > FA_GROUP_FAILED) {
        return fa_fail(err, FA_CORRUPT, "it is corrupt: the group is malformed");
    }
    group->members = calloc(record->n_members + 1, sizeof *group->members);
    bool ok = group->members || fa_fail_memory(err);
    for (size_t i = 0; ok && i < record->n_members; i++) {
        ok = view_member(record->members[i], &group->members[i], err);
    }
    return ok;
}

/* ---- The files */

bool fa_group_save(const fa_state *state, uint64_t round, const fa_group_record *record, fa_error *err)
{
    fa_path path = group_path(state, round, record->number);
    return fa_record_save(&path, state->salt, &record->base, err);
}

bool fa_group_remove(const fa_state *state, uint64_t round, uint64_t number, fa_error *err)
{
    fa_path path = group_path(state, round, number);
    return access(path.text, F_OK) != 0 || fa_remove_durably(&state->journal, path, err);
}

typedef struct {
    uint64_t round, last;
} group_search;

static bool find_last(void *context, const char *name, fa_error *err)
{
    (void)err;
    group_search *search = context;
    uint64_t round;
    uint64_t number;
    if (parse_group_name(name, &round, &number) && round == search->round && number <= HIGHEST_NUMBER) {
        search->last = fa_max(search->last, number);
    }
    return true;
}

/* A number has no file if a later group was stored before it, and then the daemon stopped. */
static bool load_group(const fa_path *path, uint64_t salt, fa_group_visitor *visit, void *context,
                       fa_error *err)
{
    fa_group_record *record = fa_record_load(path, salt, &fedagg__store__group__descriptor, err);
    if (!record) {
        return err->code == FA_NOT_FOUND;
    }
    fa_group group = {0};
    bool ok = fa_check_format(record->format, GROUP_FORMAT, err) &&
              fa_group_record_view(record, &group, err) && visit(context, &group, err);
    free(group.members);
    fa_group_record_free(record);
    return ok || fa_fail_within(err, "%s", path->text);
}

bool fa_groups_load(const fa_state *state, uint64_t round, fa_group_visitor *visit, void *context,
                    fa_error *err)
{
    group_search search = {round};
    bool ok = fa_fs_list(state->journal.text, find_last, &search, err);
    for (uint64_t number = 1; ok && number <= search.last; number++) {
        fa_path path = group_path(state, round, number);
        ok = load_group(&path, state->salt, visit, context, err);
    }
    return ok;
}

bool fa_secure_task_save(const fa_state *state, const Fedagg__V1__Task *task, fa_error *err)
{
    fa_path path = task_path(state, task->round);
    return fa_record_save(&path, state->salt, &task->base, err);
}

Fedagg__V1__Task *fa_secure_task_load(const fa_state *state, uint64_t round, fa_error *err)
{
    fa_path path = task_path(state, round);
    Fedagg__V1__Task *task = fa_record_load(&path, state->salt, &fedagg__v1__task__descriptor, err);
    if (task && (task->round != round || !task->secure)) {
        fedagg__v1__task__free_unpacked(task, NULL);
        fa_fail(err, FA_CORRUPT, "%s is corrupt: it is not the task of a secure round", path.text);
        return NULL;
    }
    return task;
}

static bool is_earlier(const void *open_round, const char *name)
{
    uint64_t round;
    uint64_t number;
    return (parse_group_name(name, &round, &number) ||
            strcmp(fa_parse_file_number(name, &round), TASK_SUFFIX) == 0) &&
           round < *(const uint64_t *)open_round;
}

void fa_secure_files_sweep(const fa_state *state, uint64_t round)
{
    fa_sweep(&state->journal, is_earlier, &round);
}

/* The files of a secure round, in the journal's directory: its task, and one file for each group. Each is
 * replaced whole. These functions keep no state, and only one thread at a time may write a run's files. */
#pragma once

#include "fedagg/store/store.pb-c.h"
#include "server/round/secure/group.h"
#include "server/store/state.h"

typedef Fedagg__Store__Group fa_group_record;

/* Copies what is to be stored of a group. The caller frees the record. */
fa_group_record *fa_group_record_create(const fa_group *group, fa_error *err);
void fa_group_record_free(fa_group_record *record); /* accepts NULL */
/* Fills in a group that borrows the record's messages. The caller frees `members`, even after a failure. */
bool fa_group_record_view(const fa_group_record *record, fa_group *group, fa_error *err);

bool fa_group_save(const fa_state *state, uint64_t round, const fa_group_record *record, fa_error *err);
bool fa_group_remove(const fa_state *state, uint64_t round, uint64_t number, fa_error *err);
/* Visits the round's stored groups by ascending number. A group is valid only during its visit. */
typedef bool fa_group_visitor(void *context, const fa_group *group, fa_error *err);
bool fa_groups_load(const fa_state *state, uint64_t round, fa_group_visitor *visit, void *context,
                    fa_error *err);

bool fa_secure_task_save(const fa_state *state, const Fedagg__V1__Task *task, fa_error *err);
/* Fails with FA_NOT_FOUND if the round has none. The caller frees the task. */
Fedagg__V1__Task *fa_secure_task_load(const fa_state *state, uint64_t round, fa_error *err);

/* Removes the files of the rounds before that one. */
void fa_secure_files_sweep(const fa_state *state, uint64_t round);

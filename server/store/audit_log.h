/* STATE/audit.log: what admins have done, in every run. It is only appended to.
 *
 * Any thread may call these, but they wait for the disk. */
#pragma once

#include <pthread.h>

#include "fedagg/store/store.pb-c.h"
#include "server/store/records.h"
#include "server/store/reserve.h"

enum {
    FA_AUDIT_PAGE = 100,    /* entries */
    FA_AUDIT_DETAIL = 4096, /* bytes; the rest is cut off */
};

typedef struct {
    pthread_mutex_t lock;
    const char *directory;
    fa_reserve *reserve;
    fa_records file;   /* closed until the first entry */
    uint64_t commands; /* how many of a cluster's commands it has copied, once it is open */
} fa_audit_log;

/* It touches no file, and borrows the path, and the reserve whose space it uses on a full disk. */
void fa_audit_log_init(fa_audit_log *log, const char *state_dir, fa_reserve *reserve);
void fa_audit_log_close(fa_audit_log *log);

typedef struct {
    const char *who;    /* the caller's name */
    const char *run_id; /* or NULL */
    const char *action; /* a stable word */
    const char *detail; /* a few words for people, or NULL */
} fa_admin_action;

/* Adds an entry durably, and logs it. Do it once the action has passed its checks and before it takes effect,
 * so that no crash hides one. Fails with FA_STORAGE_FAILED. */
bool fa_audit_record(fa_audit_log *log, const fa_admin_action *action, fa_error *err);

/* A cluster's commands are recorded in etcd, and each replica copies them. */
typedef struct {
    Fedagg__Store__Action record;
    Fedagg__V1__AuditEntry entry;
    char detail[FA_AUDIT_DETAIL];
} fa_audit_message;

void fa_audit_describe(const fa_admin_action *action, fa_audit_message *message);
bool fa_audit_append(fa_audit_log *log, const Fedagg__Store__Action *record, fa_error *err);
bool fa_audit_count_commands(fa_audit_log *log, uint64_t *count, fa_error *err);

/* Zeroed, it is empty. */
typedef struct {
    Fedagg__Store__Action *actions[FA_AUDIT_PAGE];
    size_t count;
    uint64_t next_offset; /* 0 if this is the last page */
} fa_audit_page;

/* Clear the page even if this fails. */
bool fa_audit_log_read(fa_audit_log *log, uint64_t offset, fa_audit_page *page, fa_error *err);
void fa_audit_page_clear(fa_audit_page *page);

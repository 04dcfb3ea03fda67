/* The log outlives any one run, so its checksums have no salt. */
#include "server/store/audit_log.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/log.h"
#include "core/text.h"

enum {
    AUDIT_FORMAT = 1
};

static fa_path log_path(const fa_audit_log *log)
{
    return fa_path_of("%s/audit.log", log->directory);
}

void fa_audit_log_init(fa_audit_log *log, const char *state_dir, fa_reserve *reserve)
{
    *log = (fa_audit_log){.directory = state_dir, .reserve = reserve, .file = FA_RECORDS_CLOSED};
    pthread_mutex_init(&log->lock, NULL);
}

void fa_audit_log_close(fa_audit_log *log)
{
    fa_records_close(&log->file);
}

/* ---- Writing */

static bool note_order(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    fa_audit_log *log = context;
    Fedagg__Store__Action *action = fa_record_unpack(&fedagg__store__action__descriptor, data, size, err);
    if (!action) {
        return false;
    }
    log->orders = fa_max(log->orders, action->order);
    fedagg__store__action__free_unpacked(action, NULL);
    return true;
}

static bool open_file(fa_audit_log *log, fa_error *err)
{
    fa_path path = log_path(log);
    fa_records_reading reading = {.visit = note_order, .context = log};
    if ((fa_records_read(&path, &reading, err) || err->code == FA_NOT_FOUND) &&
        fa_records_resume(&log->file, &path, 0, reading.size, err) &&
        fa_fs_sync_directory(log->directory, err)) {
        return true;
    }
    fa_records_close(&log->file);
    return false;
}

static bool append(fa_audit_log *log, const Fedagg__Store__Action *record, fa_error *err)
{
    if (log->file.fd < 0 && !open_file(log, err)) {
        return false;
    }
    uint64_t size = log->file.size;
    if (fa_records_append_message(&log->file, &record->base, err) && fa_records_commit(&log->file, err)) {
        log->orders = fa_max(log->orders, record->order);
        return true;
    }
    fa_records_rewind(&log->file, size);
    return false;
}

void fa_audit_describe(const fa_admin_action *action, fa_audit_draft *draft)
{
    *draft = (fa_audit_draft){FEDAGG__STORE__ACTION__INIT, FEDAGG__V1__AUDIT_ENTRY__INIT};
    snprintf(draft->detail, sizeof draft->detail, "%s", action->detail ? action->detail : "");
    fa_text_scrub(draft->detail);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    draft->entry.unix_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / FA_MILLISECOND;
    draft->entry.who = (char *)action->who;
    draft->entry.run_id = (char *)(action->run_id ? action->run_id : "");
    draft->entry.action = (char *)action->action;
    draft->entry.detail = draft->detail;
    draft->record.format = AUDIT_FORMAT;
    draft->record.entry = &draft->entry;
}

bool fa_audit_append(fa_audit_log *log, const Fedagg__Store__Action *record, fa_error *err)
{
    pthread_mutex_lock(&log->lock);
    fa_reserve_borrow(log->reserve);
    bool ok = append(log, record, err);
    fa_reserve_return(log->reserve);
    pthread_mutex_unlock(&log->lock);
    if (!ok) {
        return fa_fail(err, FA_STORAGE_FAILED, "the server could not add to its audit log: %s", err->message);
    }
    const Fedagg__V1__AuditEntry *entry = record->entry;
    fa_log(FA_LOG_INFO, "%s: %s%s%s", *entry->who ? entry->who : "an admin", entry->action,
           *entry->detail ? ": " : "", entry->detail);
    return true;
}

bool fa_audit_record(fa_audit_log *log, const fa_admin_action *action, fa_error *err)
{
    fa_audit_draft draft;
    fa_audit_describe(action, &draft);
    return fa_audit_append(log, &draft.record, err);
}

bool fa_audit_count_orders(fa_audit_log *log, uint64_t *count, fa_error *err)
{
    pthread_mutex_lock(&log->lock);
    bool ok = log->file.fd >= 0 || open_file(log, err);
    *count = log->orders;
    pthread_mutex_unlock(&log->lock);
    return ok;
}

/* ---- Reading */

static bool add_to_page(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    fa_audit_page *page = context;
    Fedagg__Store__Action *action = fa_record_unpack(&fedagg__store__action__descriptor, data, size, err);
    if (!action) {
        return false;
    }
    page->actions[page->count++] = action;
    if (action->format > AUDIT_FORMAT) {
        return fa_fail(err, FA_UNSUPPORTED, "it is in format %" PRIu32 ", from a newer fedagg",
                       action->format);
    }
    return action->entry || fa_fail(err, FA_CORRUPT, "it is corrupt: a record has no entry");
}

bool fa_audit_log_read(fa_audit_log *log, uint64_t offset, fa_audit_page *page, fa_error *err)
{
    fa_path path = log_path(log);
    fa_records_reading reading = {
        .offset = offset, .most = FA_AUDIT_PAGE, .visit = add_to_page, .context = page};
    pthread_mutex_lock(&log->lock);
    bool ok = fa_records_read(&path, &reading, err) || err->code == FA_NOT_FOUND;
    pthread_mutex_unlock(&log->lock);
    page->next_offset = page->count == FA_AUDIT_PAGE ? reading.offset : 0;
    return ok;
}

void fa_audit_page_clear(fa_audit_page *page)
{
    for (size_t i = 0; i < page->count; i++) {
        fedagg__store__action__free_unpacked(page->actions[i], NULL);
    }
    *page = (fa_audit_page){0};
}

/* The log outlives any one run, so its checksums have no salt. */
#include "server/store/audit_log.h"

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

static bool note_command(void *context, void **message, fa_error *err)
{
    (void)err;
    fa_audit_log *log = context;
    const Fedagg__Store__Action *action = *message;
    log->commands = fa_max(log->commands, action->order);
    return true;
}

static bool open_file(fa_audit_log *log, fa_error *err)
{
    fa_path path = log_path(log);
    fa_records_reading reading = {
        .type = &fedagg__store__action__descriptor, .visit_message = note_command, .context = log};
    if ((fa_records_read(&path, &reading, err) || err->code == FA_NOT_FOUND) &&
        fa_records_resume(&log->file, &path, 0, reading.size, err) &&
        fa_fs_sync_directory(log->directory, err)) {
        return true;
    }
    fa_records_close(&log->file);
    return false;
}

void fa_audit_describe(const fa_admin_action *action, fa_audit_message *message)
{
    *message = (fa_audit_message){FEDAGG__STORE__ACTION__INIT, FEDAGG__V1__AUDIT_ENTRY__INIT};
    snprintf(message->detail, sizeof message->detail, "%s", action->detail ? action->detail : "");
    fa_text_scrub(message->detail);
    message->entry.unix_ms = fa_clock_read(CLOCK_REALTIME) / FA_MILLISECOND;
    message->entry.who = (char *)action->who;
    message->entry.run_id = (char *)(action->run_id ? action->run_id : "");
    message->entry.action = (char *)action->action;
    message->entry.detail = message->detail;
    message->record.format = AUDIT_FORMAT;
    message->record.entry = &message->entry;
}

bool fa_audit_append(fa_audit_log *log, const Fedagg__Store__Action *record, fa_error *err)
{
    pthread_mutex_lock(&log->lock);
    fa_reserve_borrow(log->reserve);
    bool ok =
        (log->file.fd >= 0 || open_file(log, err)) && fa_records_add(&log->file, &record->base, true, err);
    log->commands = fa_max(log->commands, ok ? record->order : 0);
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
    fa_audit_message message;
    fa_audit_describe(action, &message);
    return fa_audit_append(log, &message.record, err);
}

bool fa_audit_count_commands(fa_audit_log *log, uint64_t *count, fa_error *err)
{
    pthread_mutex_lock(&log->lock);
    bool ok = log->file.fd >= 0 || open_file(log, err);
    *count = log->commands;
    pthread_mutex_unlock(&log->lock);
    return ok;
}

/* ---- Reading */

static bool add_to_page(void *context, void **message, fa_error *err)
{
    fa_audit_page *page = context;
    const Fedagg__Store__Action *action = page->actions[page->count++] = *message;
    *message = NULL;
    return fa_check_format(action->format, AUDIT_FORMAT, err) &&
           (action->entry || fa_fail(err, FA_CORRUPT, "it is corrupt: a record has no entry"));
}

bool fa_audit_log_read(fa_audit_log *log, uint64_t offset, fa_audit_page *page, fa_error *err)
{
    fa_path path = log_path(log);
    fa_records_reading reading = {.offset = offset,
                                  .most = FA_AUDIT_PAGE,
                                  .type = &fedagg__store__action__descriptor,
                                  .visit_message = add_to_page,
                                  .context = page};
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

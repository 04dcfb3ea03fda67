#include <string.h>
#include <time.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/remote.h"
#include "clients/c/admin.h"
#include "core/text.h"
#include "rpc/json.h"

typedef struct {
    fa_remote_settings remote;
} audit_settings;

static const fa_syntax audit_syntax = {
    .command = "audit",
    .usage = "[options]",
    .about = "Show the admins' actions, oldest first, each with its time (UTC), admin and run. With --json, "
             "print one line per entry.",
    .examples = "  fedagg audit --json | jq .action\n",
    .groups = {FA_REMOTE_GROUP(audit_settings)},
};

static bool print_entry(Fedagg__V1__AuditEntry *entry, bool json, fa_error *err)
{
    if (json) {
        return fa_output_json(fa_json_line(fa_message_to_json(&entry->base), err));
    }
    char when[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)(entry->unix_ms / 1000)}, &parts)) {
        strftime(when, sizeof when, "%Y-%m-%dT%H:%M:%SZ", &parts);
    }
    fa_text_scrub(entry->detail);
    printf("%s  %-12s  %-8.8s  %-11s  %s\n", when, fa_output_plain(*entry->who ? entry->who : "-").text,
           fa_output_plain(*entry->run_id ? entry->run_id : "-").text, fa_output_plain(entry->action).text,
           entry->detail);
    return true;
}

static bool show(fa_client *client, bool json, fa_error *err)
{
    Fedagg__V1__AuditRequest request = FEDAGG__V1__AUDIT_REQUEST__INIT;
    fa_kept kept = {0};
    bool ok = true;
    for (bool more = true; more;) {
        const Fedagg__V1__AuditResponse *page =
            fa_admin_call(client, &fa_method_read_audit, &request.base, &kept, err);
        ok = page != NULL;
        for (size_t i = 0; ok && i < page->n_entries; i++) {
            ok = print_entry(page->entries[i], json, err);
        }
        more = ok && page->next_offset > request.offset;
        request.offset = more ? page->next_offset : 0;
    }
    fa_kept_clear(&kept);
    return ok;
}

int fa_command_audit(int argc, char **argv)
{
    audit_settings settings = {0};
    int status;
    if (!fa_command_parse(&audit_syntax, argc, argv, &settings, &status)) {
        return status;
    }
    fa_error err;
    fa_remote remote;
    bool ok = fa_remote_open(&remote, &settings.remote, NULL, &err) &&
              show(remote.client, settings.remote.json, &err);
    fa_remote_close(&remote);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

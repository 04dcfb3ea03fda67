#include <time.h>

#include "cli/output.h"
#include "cli/remote.h"
#include "clients/c/client.h"
#include "core/text.h"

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
        return fa_output_message(&entry->base, err);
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

static bool show(fa_client *client, void *context, fa_error *err)
{
    const audit_settings *settings = context;
    Fedagg__V1__AuditRequest request = FEDAGG__V1__AUDIT_REQUEST__INIT;
    bool ok = true;
    for (bool more = true; more;) {
        const Fedagg__V1__AuditResponse *page =
            fa_client_ask(client, &fa_method_read_audit, &request.base, err);
        ok = page != NULL;
        for (size_t i = 0; ok && i < page->n_entries; i++) {
            ok = print_entry(page->entries[i], settings->remote.json, err);
        }
        more = ok && page->next_offset > request.offset;
        request.offset = more ? page->next_offset : 0;
    }
    return ok;
}

int fa_command_audit(int argc, char **argv)
{
    return fa_remote_command(&audit_syntax, argc, argv, &(audit_settings){0}, show);
}

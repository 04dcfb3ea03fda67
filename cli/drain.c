/* fedagg drain: gets a replica ready to be taken away for good. */
#include <inttypes.h>

#include "cli/output.h"
#include "cli/remote.h"
#include "clients/c/client.h"
#include "core/clock.h"

#define POLL_INTERVAL (200 * FA_MILLISECOND)

typedef struct {
    fa_remote_settings remote;
    bool undo, no_wait;
} drain_settings;

static const fa_option options[] = {
    {"no-wait", FA_OPTION_SWITCH, offsetof(drain_settings, no_wait),
     .help = "Return immediately, even if the replica still holds updates."},
    {"undo", FA_OPTION_SWITCH, offsetof(drain_settings, undo),
     .help = "Let the replica accept updates again."},
};

static const fa_syntax syntax = {
    .command = "drain",
    .usage = "--server REPLICA [options]",
    .about =
        "Prepare a replica to leave its cluster. It stops accepting updates and stops being the leader. The "
        "command waits until the updates that the replica holds are published. Give the replica's own "
        "address, not a load balancer's.",
    .examples = "  fedagg drain --server replica-2:7070\n",
    .groups = {{"Draining", FA_REGISTRY("option", options)}, FA_REMOTE_GROUP(drain_settings)},
};

static const fa_replica_status *find_answering(const fa_status *status, fa_error *err)
{
    for (size_t i = 0; i < status->replica_count; i++) {
        if (status->replicas[i]->answering) {
            return status->replicas[i];
        }
    }
    fa_fail(err, FA_UNAVAILABLE, "the server is not a member of its cluster: %s", status->cluster_trouble);
    return NULL;
}

static void describe(const fa_replica_status *replica, uint64_t round)
{
    printf("%s %s", fa_output_plain(replica->address).text,
           replica->draining ? "is draining" : "takes updates");
    if (replica->draining && replica->updates > 0) {
        printf(", and holds %" PRIu64 " of round %" PRIu64 "'s updates", replica->updates, round);
    } else if (replica->draining) {
        fputs(", and holds no update: it can be stopped", stdout);
    }
    putchar('\n');
    fflush(stdout);
}

static bool follow(fa_client *client, const drain_settings *settings, fa_error *err)
{
    struct timespec interval = fa_timespec(POLL_INTERVAL);
    for (bool is_first = true;; is_first = false, nanosleep(&interval, NULL)) {
        const fa_status *status = fa_client_status(client, err);
        const fa_replica_status *replica = status ? find_answering(status, err) : NULL;
        if (!replica) {
            return false;
        }
        if (!replica->draining && !settings->undo) {
            return fa_fail(err, FA_INVALID,
                           "%s is not draining: it has restarted, or --server is a load balancer",
                           replica->address);
        }
        bool is_done = settings->undo || settings->no_wait || replica->updates == 0;
        if (!settings->remote.json && (is_first || is_done)) {
            describe(replica, status->version + 1);
        }
        if (is_done) {
            return !settings->remote.json || fa_output_json(fa_status_json(status, err));
        }
    }
}

static bool drain(fa_client *client, void *context, fa_error *err)
{
    const drain_settings *settings = context;
    Fedagg__V1__ControlRequest request = FEDAGG__V1__CONTROL_REQUEST__INIT;
    request.order_case = FEDAGG__V1__CONTROL_REQUEST__ORDER_DRAINING;
    request.draining = !settings->undo;
    return fa_client_ask(client, &fa_method_control, &request.base, err) && follow(client, settings, err);
}

int fa_command_drain(int argc, char **argv)
{
    return fa_remote_command(&syntax, argc, argv, &(drain_settings){0}, drain);
}

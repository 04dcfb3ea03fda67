#include "daemon.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "child.h"
#include "core/checked.h"

typedef struct {
    char text[32];
} word;

static word numbered(const char *prefix, uint64_t number)
{
    word result;
    snprintf(result.text, sizeof result.text, "%s%" PRIu64, prefix, number);
    return result;
}

static _Noreturn void become_daemon(const settings *wanted, const char *model, const char *folder, int output)
{
    fa_path state = fa_path_of("%s/state", folder);
    word rounds = numbered("", wanted->rounds + 1);
    word clients = numbered("", wanted->clients);
    const char *const options[][2] = {
        {"--model", model},
        {"--state-dir", state.text},
        {"--rounds", rounds.text},
        {"--clients-per-round", clients.text},
        {"--durability", wanted->durability},
        {"--listen", "127.0.0.1:0"},
        {"--http", "127.0.0.1:0"},
        {"--log-level", "warning"},
    };
    const char *arguments[2 + 2 * FA_COUNT(options) + MAX_SERVE_ARGUMENTS + 1] = {wanted->daemon.text,
                                                                                  "serve"};
    size_t count = 2;
    for (size_t i = 0; i < FA_COUNT(options); i++) {
        arguments[count++] = options[i][0];
        arguments[count++] = options[i][1];
    }
    for (char **extra = wanted->serve_arguments; *extra; extra++) {
        arguments[count++] = *extra;
    }
    if (dup2(output, STDOUT_FILENO) >= 0) {
        execv(arguments[0], (char **)arguments);
    }
    perror(arguments[0]);
    _exit(EXIT_FAILURE);
}

/* The line is shorter than what a pipe delivers whole. */
static bool read_address(daemon_process *self, int input, fa_error *err)
{
    char line[256] = "";
    return (read(input, line, sizeof line - 1) > 0 &&
            sscanf(line, "fedagg: serving gRPC on %63s", self->address) == 1) ||
           fa_fail(err, FA_UNAVAILABLE, "the daemon did not start");
}

bool daemon_start(daemon_process *self, const settings *wanted, const workload *work, const char *folder,
                  fa_error *err)
{
    fa_path model = fa_path_of("%s/initial.safetensors", folder);
    if (!fa_model_save(work->model, model.text, err)) {
        return false;
    }
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return fa_fail_errno(err, "cannot make a pipe");
    }
    self->pid = child_fork(err);
    if (self->pid == 0) {
        become_daemon(wanted, model.text, folder, ends[1]);
    }
    close(ends[1]);
    bool started = self->pid > 0 && read_address(self, ends[0], err);
    close(ends[0]);
    return started;
}

bool daemon_stop(daemon_process *self, fa_error *err)
{
    int status = child_stop(self->pid);
    self->pid = 0;
    return status == 0 || fa_fail(err, FA_UNAVAILABLE, "the daemon did not stop cleanly");
}

fa_client *daemon_connect(const daemon_process *self, uint64_t client, fa_error *err)
{
    word name = numbered("client-", client);
    return fa_client_open(&(fa_client_options){.server = self->address, .name = name.text, .patience = -1},
                          err);
}

bool daemon_push(const daemon_process *self, const workload *work, uint64_t round, uint64_t client,
                 fa_error *err)
{
    fa_tensor *tensors = workload_tensors(work, round, client, err);
    fa_client *connection = tensors ? daemon_connect(self, client, err) : NULL;
    fa_update update = {
        .tensors = tensors,
        .tensor_count = fa_model_count(work->model),
        .weight = workload_weight(client),
        .round = round,
    };
    bool counted = connection && fa_client_push(connection, &update, err);
    fa_client_close(connection);
    free(tensors);
    return counted;
}

fa_model *daemon_pull(const daemon_process *self, uint64_t version, void *memory, uint64_t capacity,
                      fa_error *err)
{
    fa_client *connection = daemon_connect(self, 0, err);
    if (!connection) {
        return NULL;
    }
    fa_model *model = memory ? fa_client_pull_into(connection, version, memory, capacity, err)
                             : fa_client_pull(connection, version, err);
    fa_client_close(connection);
    return model;
}

bool daemon_await_publication(const daemon_process *self, uint64_t version, fa_error *err)
{
    fa_client *connection = daemon_connect(self, 0, err);
    bool published = connection && fa_client_outline(connection, version, err);
    fa_client_close(connection);
    return published;
}

#include "daemon.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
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

static _Noreturn void become(const char **arguments, int output)
{
    if (dup2(output, STDOUT_FILENO) >= 0) {
        execv(arguments[0], (char **)arguments);
    }
    perror(arguments[0]);
    _exit(EXIT_FAILURE);
}

static bool run_command(const char **arguments, fa_error *err)
{
    pid_t child = child_fork(err);
    if (child == 0) {
        become(arguments, open("/dev/null", O_WRONLY | O_CLOEXEC));
    }
    int status;
    return child > 0 && ((waitpid(child, &status, 0) == child && status == 0) ||
                         fa_fail(err, FA_UNAVAILABLE, "fedagg %s failed", arguments[1]));
}

static fa_path credentials_of(const daemon_process *self, uint64_t client)
{
    return fa_path_of("%s/%" PRIu64 ".credentials", self->keys.text, client);
}

bool daemon_enroll(daemon_process *self, const settings *wanted, const char *folder, fa_error *err)
{
    const char *fedagg = wanted->daemon.text;
    self->keys = fa_path_of("%s/keys", folder);
    bool ok = run_command((const char *[]){fedagg, "init", self->keys.text, "--host=127.0.0.1", NULL}, err);
    for (uint64_t client = 0; ok && client < wanted->clients; client++) {
        word name = numbered("client-", client);
        fa_path file = credentials_of(self, client);
        ok = run_command(
            (const char *[]){fedagg, "enroll", name.text, "--dir", self->keys.text, "--out", file.text, NULL},
            err);
    }
    return ok;
}

static _Noreturn void become_daemon(const daemon_process *self, const settings *wanted, const char *model,
                                    const char *folder, int output)
{
    fa_path config = fa_path_of("%s/fedagg.yaml", self->keys.text);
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
        {"--config", wanted->tls ? config.text : NULL},
    };
    const char *arguments[2 + 2 * FA_COUNT(options) + MAX_SERVE_ARGUMENTS + 1] = {wanted->daemon.text,
                                                                                  "serve"};
    size_t count = 2;
    for (size_t i = 0; i < FA_COUNT(options) && options[i][1]; i++) {
        arguments[count++] = options[i][0];
        arguments[count++] = options[i][1];
    }
    for (char **extra = wanted->serve_arguments; *extra; extra++) {
        arguments[count++] = *extra;
    }
    become(arguments, output);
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
        become_daemon(self, wanted, model.text, folder, ends[1]);
    }
    close(ends[1]);
    bool started = self->pid > 0 && read_address(self, ends[0], err);
    close(ends[0]);
    if (!started) {
        return false;
    }
    uint16_t port = (uint16_t)strtoul(strrchr(self->address, ':') + 1, NULL, 10);
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    return throttle_start(&self->link, address, wanted->throttle, err);
}

bool daemon_stop(daemon_process *self, fa_error *err)
{
    child_stop(self->link.pid);
    int status = child_stop(self->pid);
    self->pid = 0;
    return status == 0 || fa_fail(err, FA_UNAVAILABLE, "the daemon did not stop cleanly");
}

static fa_client *connect_to(const daemon_process *self, const char *address, uint64_t client, fa_error *err)
{
    word name = numbered("client-", client);
    fa_path file = credentials_of(self, client);
    fa_client_options options = {
        .server = address,
        .name = name.text,
        .patience = -1,
        .credentials = *self->keys.text ? file.text : NULL,
    };
    return fa_client_open(&options, err);
}

fa_client *daemon_connect(const daemon_process *self, uint64_t client, fa_error *err)
{
    return connect_to(self, self->address, client, err);
}

bool daemon_push(const daemon_process *self, const workload *work, uint64_t round, uint64_t client,
                 fa_error *err)
{
    fa_tensor *tensors = workload_tensors(work, round, client, err);
    word address = numbered("127.0.0.1:", ntohs(self->link.address.sin_port));
    fa_client *connection = tensors ? connect_to(self, address.text, client, err) : NULL;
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

/* The real daemon, and its clients. */
#pragma once

#include <sys/types.h>

#include "fedagg/client.h"
#include "throttle.h"
#include "workload.h"

typedef struct {
    pid_t pid;
    char address[64];
    throttle link; /* that pushes go through */
    fa_path keys;  /* empty without TLS */
} daemon_process;

/* For TLS, before daemon_start: makes a federation in `folder`, and a certificate for each client. */
bool daemon_enroll(daemon_process *self, const settings *wanted, const char *folder, fa_error *err);
/* Keeps its files in `folder`. Call daemon_stop even if it fails. */
bool daemon_start(daemon_process *self, const settings *wanted, const workload *work, const char *folder,
                  fa_error *err);
/* Fails unless it exits cleanly. */
bool daemon_stop(daemon_process *self, fa_error *err);

/* It makes a single attempt at each call: trying again would spoil the figures. */
fa_client *daemon_connect(const daemon_process *self, uint64_t client, fa_error *err);

/* Each on a connection of its own, and safe on any thread. */
bool daemon_push(const daemon_process *self, const workload *work, uint64_t round, uint64_t client,
                 fa_error *err);
/* Into `memory`, or if that is NULL into fresh memory. */
fa_model *daemon_pull(const daemon_process *self, uint64_t version, void *memory, uint64_t capacity,
                      fa_error *err);
/* Returns once the header of that version has come, which is the start of any download. */
bool daemon_await_publication(const daemon_process *self, uint64_t version, fa_error *err);

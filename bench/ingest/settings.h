/* What the benchmark was told. */
#pragma once

#include <stdint.h>

#include "core/fs.h"

typedef struct {
    uint64_t clients, concurrency;
    uint64_t values, tensors; /* of each update */
    uint64_t rounds;          /* that are measured, after the one that warms up */
    uint64_t throttle;        /* megabits a second for each upload; 0 for no limit */
    const char *durability;
    const char *model; /* a file whose shapes and type replace those, or NULL */
    bool tls, fresh_memory, probe, json, help;
    fa_path daemon;         /* the program */
    fa_path folder;         /* where the state directory is made */
    char **serve_arguments; /* ends with NULL */
} settings;

enum {
    MAX_ROUNDS = 100,
    MAX_CONCURRENCY = 4096,
    MAX_SERVE_ARGUMENTS = 64,
};

extern const char settings_usage[];

bool settings_parse(settings *self, int argc, char **argv, fa_error *err);
/* Whether the server writes each update to disk. */
bool settings_journalled(const settings *self);

#pragma once

#include "server/base/options/options.h"

enum {
    MAX_REPEATS = 1000
};

typedef struct {
    const char *filter;
    uint64_t values, updates, batch, sweep, piece, sparsity, width, block, repeats;
    bool ascending, fractional_weights, skip_reference, quick, json;
} settings;

extern const fa_syntax settings_syntax;

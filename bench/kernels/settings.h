#pragma once

#include "server/config/options.h"

typedef struct {
    const char *filter;
    uint64_t values, updates, batch, piece, sparsity, width, block, repeats;
    bool quick, json;
} settings;

extern const fa_syntax settings_syntax;

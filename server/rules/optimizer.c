#include "server/rules/optimizer.h"

static const struct {
    const char *name;
} rows[] = {{"none"}};

const fa_registry fa_optimizers = FA_REGISTRY("optimizer", rows);

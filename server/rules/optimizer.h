/* Server optimisers. */
#pragma once

#include "core/registry.h"

extern const fa_registry fa_optimizers;

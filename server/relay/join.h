/* What a relay's state directory has of its parent's. */
#pragma once

#include "server/run/host.h"

/* A relay's directory needs a parent, and any other cannot have one. */
bool fa_relay_check_directory(const fa_host *host, fa_error *err);
/* Takes out of a relay's fixed options those that it was not given, but has from its parent. */
void fa_relay_omit_inherited(json_t *fixed, const fa_config *config);

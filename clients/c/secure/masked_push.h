/* A push under secure aggregation: from the caller's update, through as many attempts as it takes, to a
 * receipt. It blocks the thread that is using the client. */
#pragma once

#include "clients/c/client.h"

/* The update names its run, and its round unless none is open. It has no local tensors, and the client knows
 * the run's roles if it has a model. `base` is optional. On success the receipt is the client's last. */
bool fa_client_push_masked(fa_client *client, const fa_update *update, const fa_model *base, fa_error *err);

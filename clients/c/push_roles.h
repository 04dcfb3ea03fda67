/* Chooses which of an update's tensors travel, by the roles that the run gives them. Only the thread that is
 * using the client may call it. */
#pragma once

#include "clients/c/client.h"

/* Makes sure that the client knows the roles of `run`, and asks the server if it does not. If the server has
 * no model for that run, the client knows none afterwards, which is not a failure. `status` is optional, and
 * saves a call. An empty `run` becomes the one that is served. */
bool fa_client_learn_roles(fa_client *client, fa_run_id *run, const fa_status *status, fa_error *err);

/* A copy of the list, for free(), without local tensors, and with each tied tensor once. If the client knows
 * no roles, any tensor might be local, so the list is empty. The server refuses such a push in any case. */
fa_tensor *fa_client_choose_tensors(const fa_client *client, const fa_update *update, size_t *count,
                                    fa_error *err);

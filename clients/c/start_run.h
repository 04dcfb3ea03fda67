/* Admin.StartRun for fedagg's own command, and Initialize for a relay: they travel alike. */
#pragma once

#include "clients/c/client.h"

/* `model` may be NULL, which leaves it to a client. The order needs an id, since it may be sent again. */
bool fa_admin_start_run(fa_client *client, Fedagg__V1__RunOrder *order, const fa_model *model, fa_run_id *run,
                        fa_error *err);

/* With `takes_roles`, the values of local tensors are not sent. `supplied` is false if the server had a model
 * already, which this one matches. */
bool fa_client_initialize(fa_client *client, const fa_model *model, bool takes_roles, bool *supplied,
                          fa_error *err);

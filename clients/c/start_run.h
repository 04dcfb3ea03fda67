/* Uploads an initial model, with Admin.StartRun for `fedagg run start` or with Initialize for a relay. Both
 * functions block the thread that is using the client, and borrow the model. */
#pragma once

#include "clients/c/client.h"

/* `model` may be NULL, which leaves it to a client. The command needs an id, since it may be sent again. */
bool fa_admin_start_run(fa_client *client, Fedagg__V1__RunOrder *command, const fa_model *model,
                        fa_run_id *run, fa_error *err);

/* With `takes_roles`, the values of local tensors are not sent. `supplied` is false if the server had a model
 * already, which this one matches. */
bool fa_client_initialize(fa_client *client, const fa_model *model, bool takes_roles, bool *supplied,
                          fa_error *err);

/* Finds the terms and the config of the round that a masked update is for. It blocks the thread that is using
 * the client. */
#pragma once

#include "clients/c/client.h"
#include "secure/context.h"

/* Fills in the `terms` and `config` of `round`, whose run and number are set, and gives the version that the
 * round trains on. They come from the client's last task if that is for this round, and otherwise from the
 * server. Fails as a push would if the round does not want an update from this name. */
bool fa_client_find_offer(fa_client *client, fa_round_description *round, uint64_t *base_version,
                          fa_error *err);

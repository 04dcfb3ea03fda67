/* The two ways to take part in a run. Both return when it has finished, and use `net` as their workspace. */
#pragma once

#include "network.h"

/* Trains in every round as the client "site-N". */
bool federation_train(const char *server, unsigned site, network *net, const dataset *data, fa_error *err);

/* Prints the accuracy of each version as it is published, up to the run's last. */
bool federation_watch(const char *server, network *net, const dataset *data, fa_error *err);

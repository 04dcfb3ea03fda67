/* Options that have an effect only together with certain others, such as --byzantine with a Krum rule.
 *
 * To give such an option without the others is a mistake, and is refused. One that is only remembered or
 * inherited is no mistake of this command's, so it is set aside. Any thread may call these. */
#pragma once

#include "server/daemon/config/config.h"

/* Returns each adjustable option that has no effect, and was not given, to its default. Call it before
 * fa_config_finish_serve. */
bool fa_effects_set_aside(fa_config *config, fa_error *err);

/* Fails if an option was given and has no effect, if one that the others need is missing, or if a value of
 * --set is unclear. It is for options that a user has just given: a stored run must go on with whatever it
 * was allowed to begin with. For a replica, cluster/shared_options.c makes the checks that depend on the
 * cluster's options. */
bool fa_effects_check(const fa_config *config, fa_error *err);

/* The checks that secure/site.c makes of the lists that the daemon sends. They only read their arguments, and
 * fail as secure/site.h describes. */
#pragma once

#include "secure/site.h"

/* Checks every rule about adverts, and gives the index of the site's own. */
bool fa_site_check_adverts(const fa_site_setup *setup, const fa_advert *own, const fa_advert *adverts,
                           size_t count, size_t *own_index, fa_error *err);

/* Checks that `list` ascends, lies within `outer`, and has at least `least` sites. The two texts name the
 * lists in an error, as in "survivors" and "sharers". */
bool fa_site_check_list(const fa_site_list *list, const char *what, const fa_site_list *outer,
                        const char *outer_what, size_t least, fa_error *err);

bool fa_site_check_weights(const fa_site_limits *limits, const fa_advert *adverts,
                           const fa_site_list *sharers, fa_error *err);

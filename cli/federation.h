/* The options and paths that are shared by the commands that work on a federation's folder. Only the main
 * thread uses them. */
#pragma once

#include "server/base/options/options.h"
#include "server/daemon/authority/federation.h"

#define FA_DEFAULT_DAYS "825" /* the longest that Apple's systems take */

enum {
    FA_MOST_DAYS = 7300
};

/* The first member of such a command's settings. */
typedef struct {
    const char *dir_option, *config_option, *identities_option;
    fa_path folder, identities;
} fa_federation_place;

extern const fa_option fa_place_options[3];
#define FA_PLACE_GROUP                                                                                       \
    {                                                                                                        \
        "The federation", FA_REGISTRY("option", fa_place_options)                                            \
    }

/* A syntax's `finish`: works out the two paths. */
bool fa_place_finish(void *settings, fa_error *err);

fa_name fa_name_date(time_t time); /* 2031-04-09 */

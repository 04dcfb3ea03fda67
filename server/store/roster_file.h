/* Reads the file that --roster names. Any thread may call these, and the caller owns the roster. */
#pragma once

#include "fedagg/error.h"
#include "server/round/cohort/roster.h"

typedef enum {
    FA_ROSTER_PARSED,   /* with comments and quotes; a line that is unclear is refused */
    FA_ROSTER_VERBATIM, /* each line that is not blank is a name */
} fa_roster_style;

/* Errors name the file and the line. Clear the roster even if this fails. */
bool fa_roster_load(fa_roster *roster, const char *path, fa_roster_style style, fa_error *err);
/* The most memory that loading it and drawing from it takes. */
uint64_t fa_roster_bytes(const fa_roster *roster);

/* The options of a run that an admin started: the daemon's, with the admin's on top. The caller owns the
 * result, which borrows from the daemon's options. Any thread may call these. */
#pragma once

#include "server/run/options/options.h"
#include "server/run/table/catalog.h"

typedef struct {
    fa_run_options config; /* it borrows from the rest */
    fa_path directory;
    json_t *options, *fixed;
} fa_run_config;

/* `options` are texts of the form NAME=VALUE, which are checked as `serve` checks its flags. */
fa_run_config *fa_run_config_create(const fa_run_options *daemon, const char *name, json_t *options,
                                    fa_error *err);
/* The same for a listed run, which keeps the fixed options that it began with, whatever the daemon's are now.
 */
fa_run_config *fa_run_config_restore(const fa_run_options *daemon, const fa_run_entry *entry, fa_error *err);
void fa_run_config_free(fa_run_config *run_config); /* accepts NULL */

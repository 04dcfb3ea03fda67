/* Completes the daemon's options with those that its state directory remembers, and stores the result for the
 * next start. Only the main thread calls it. */
#pragma once

#include "server/daemon/config/config.h"

/* Fills in each option that was not given, and sets `config->run.remembered`. It takes no lock and writes
 * nothing. Call it once, after parsing and before fa_config_finish_serve. Call fa_recall_release even if it
 * fails. */
bool fa_recall_options(fa_config *config, fa_error *err);
void fa_recall_release(fa_config *config);

/* Logs the options that are in force although they were not given. */
void fa_recall_log(const fa_config *config);

/* For each remembered option that the error names, adds that it was remembered, and how to clear it. */
void fa_recall_explain(const fa_config *config, fa_error *err);

/* Stores the options, unless the directory has the same already. Call it once the start has passed every
 * check, so that options which were refused are not remembered. It needs the directory's lock. */
bool fa_recall_store(const fa_config *config, fa_error *err);

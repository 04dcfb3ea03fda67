/* Prints the run's history as one CSV table on standard output. docs/reference/cli.md gives its columns. Only
 * the main thread uses it. */
#pragma once

#include "fedagg/client.h"

bool fa_csv_print_history(const fa_history *history, fa_error *err);

/* The run's history as tables for a person. Each prints nothing if it has no rows, and otherwise begins with
 * an empty line. Only the main thread uses it. */
#pragma once

#include "core/names.h"
#include "fedagg/client.h"

/* Prints its phase and dropouts, with no newline. */
void fa_print_group(const fa_group_summary *group);

void fa_table_rounds(const fa_round_summary *const *rounds, size_t count);
void fa_table_evaluations(const fa_evaluation_summary *const *evaluations, size_t count);
void fa_table_clients(const fa_client_record *const *records, size_t count);

/* "a, b and 3 more" */
void fa_print_names(const char *const *names, size_t listed, uint64_t count);
/* The server's figure is held to what a duration can be. */
fa_name fa_name_seconds(double seconds);

/* Builds version 0 of a run from the model that the user gives. It reads all of the values, so any thread but
 * an event loop may call it. The caller frees the result. */
#pragma once

#include "server/model/schema.h"

/* Returns the source with each tied tensor once, with the record of its roles, and without any control
 * variates of an earlier run. If the rules want control variates, it adds new ones, at zero, for each
 * parameter that is not frozen. It borrows the source's values, and fails as fa_check_first_model does. */
fa_model *fa_first_model(const fa_model *source, const fa_schema_rules *rules, fa_error *err);

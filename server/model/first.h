/* Version 0 of a run, from the model that the user gives. */
#pragma once

#include "server/model/schema.h"

/* The source, less any control variates of an earlier run. If the rules want them, it has new ones, at zero,
 * for each parameter that is not frozen. It borrows the source's values. */
fa_model *fa_first_model(const fa_model *source, const fa_schema_rules *rules, fa_error *err);

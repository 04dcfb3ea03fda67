/* Version 0 of a run, from the model that the user gives. */
#pragma once

#include "server/model/schema.h"

/* The source, with each tied tensor once, with the record of its roles, and less any control variates of an
 * earlier run. If the rules want control variates, it has new ones, at zero, for each parameter that is not
 * frozen. It borrows the source's values. Fails as fa_check_first_model does. */
fa_model *fa_first_model(const fa_model *source, const fa_schema_rules *rules, fa_error *err);

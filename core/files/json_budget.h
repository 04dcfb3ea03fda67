/* Estimates the memory that parsing some JSON will take. Jansson builds a whole tree before anything can look
 * at it, and for text such as [{},{},...] that takes 80 times the text's size. Its allocator can be capped
 * only for the whole process. So the estimate comes first. Any thread may call it. */
#pragma once

#include <stddef.h>

#include "fedagg/error.h"

/* Fails with FA_LIMIT_EXCEEDED if the tree could be larger than any model needs. It does not check the
 * syntax. */
bool fa_json_check_budget(const char *text, size_t size, fa_error *err);

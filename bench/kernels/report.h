/* The results: a table that grows as they come, or JSON at the end. */
#pragma once

#include <jansson.h>

#include "kernels/sample.h"
#include "tries.h"

typedef struct {
    double memory_rate; /* bytes a second */
    json_t *document;   /* NULL for a table; the owner of the report releases it */
} report;

bool report_begin(report *self, const settings *chosen, const tries *reading, fa_error *err);
bool report_add(report *self, const fa_kernel *kernel, bool is_auto, const fa_sample *sample,
                const tries *timed, fa_error *err);
bool report_end(const report *self, fa_error *err);

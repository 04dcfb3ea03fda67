#include "clients/c/push_header.h"

#include <math.h>
#include <stdlib.h>

#include "core/text.h"

#define LARGEST_METRIC 1e100 /* the server's limit */

static bool list_tensors(fa_push_header *header, const fa_payload *payload, fa_error *err)
{
    header->tensors = calloc(payload->count + 1, sizeof *header->tensors);
    header->whole.tensors = calloc(payload->count + 1, sizeof *header->whole.tensors);
    if (!header->tensors || !header->whole.tensors) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < payload->count; i++) {
        header->tensors[i] = fa_tensor_to_wire(payload->items[i].tensor);
        header->whole.tensors[i] = &header->tensors[i];
    }
    header->whole.n_tensors = payload->count;
    return true;
}

bool fa_push_header_takes(const fa_figure *metric)
{
    return fabs(metric->value) <= LARGEST_METRIC;
}

static bool list_metrics(fa_push_header *header, const fa_update *update, fa_error *err)
{
    header->metrics = calloc(update->metric_count + 1, sizeof *header->metrics);
    header->whole.metrics = calloc(update->metric_count + 1, sizeof *header->whole.metrics);
    if (!header->metrics || !header->whole.metrics) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < update->metric_count; i++) {
        const fa_figure *metric = &update->metrics[i];
        if (!metric->name || !fa_text_is_plain(metric->name)) {
            return fa_fail(err, FA_BAD_METRIC, "the name of metric %zu is not plain UTF-8 text", i);
        }
        if (fa_push_header_takes(metric)) {
            fedagg__v1__push_header__metrics_entry__init(&header->metrics[i]);
            header->metrics[i].key = (char *)metric->name;
            header->metrics[i].value = metric->value;
            header->whole.metrics[header->whole.n_metrics++] = &header->metrics[i];
        }
    }
    return true;
}

bool fa_push_header_init(fa_push_header *header, const fa_update *update, const fa_payload *payload,
                         fa_error *err)
{
    *header = (fa_push_header){.whole = FEDAGG__V1__PUSH_HEADER__INIT};
    header->whole.round = update->round;
    header->whole.weighting_case = FEDAGG__V1__PUSH_HEADER__WEIGHTING_WEIGHT;
    header->whole.weight = update->weight;
    header->whole.delta = update->delta;
    if (update->has_base_version) {
        header->whole.base_case = FEDAGG__V1__PUSH_HEADER__BASE_BASE_VERSION;
        header->whole.base_version = update->base_version;
    }
    return list_tensors(header, payload, err) && list_metrics(header, update, err);
}

void fa_push_header_clear(fa_push_header *header)
{
    free(header->whole.tensors);
    free(header->whole.metrics);
    free(header->tensors);
    free(header->metrics);
    *header = (fa_push_header){0};
}

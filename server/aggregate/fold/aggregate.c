#include "server/aggregate/fold/aggregate.h"

#include <stdlib.h>
#include <string.h>

#include "core/pager.h"
#include "kernels/binned/binned.h"
#include "kernels/totals.h"

bool fa_aggregate_init(fa_aggregate *aggregate, const fa_schema *schema, fa_error *err)
{
    *aggregate = (fa_aggregate){.schema = schema,
                                .tensors = calloc(schema->count, sizeof *aggregate->tensors),
                                .sums = fa_pager_allocate(schema->sum_bytes, err)};
    aggregate->weights = schema->rules.binned ? calloc(schema->count, sizeof *aggregate->weights) : NULL;
    bool has_tables = aggregate->tensors && (aggregate->weights || !schema->rules.binned);
    return aggregate->sums && (has_tables || fa_fail_memory(err));
}

void fa_aggregate_close(fa_aggregate *aggregate)
{
    if (aggregate->schema) {
        fa_pager_free(aggregate->sums, aggregate->schema->sum_bytes);
        free(aggregate->tensors);
        free(aggregate->weights);
    }
}

void fa_aggregate_reset(fa_aggregate *aggregate)
{
    memset(aggregate->tensors, 0, aggregate->schema->count * sizeof *aggregate->tensors);
    if (aggregate->weights) {
        memset(aggregate->weights, 0, aggregate->schema->count * sizeof *aggregate->weights);
    }
    aggregate->collapsed = false;
}

void fa_aggregate_count(fa_aggregate *aggregate, size_t tensor, const fa_totals *one)
{
    fa_totals_merge(&aggregate->tensors[tensor].totals, one);
    if (aggregate->weights) {
        fa_binned_add(&aggregate->weights[tensor].weight, one->weight);
        fa_binned_add(&aggregate->weights[tensor].delta_weight, one->delta_weight);
    }
}

void fa_aggregate_count_many(fa_aggregate *aggregate, size_t tensor, const fa_sum_keys *many)
{
    fa_totals_merge(&aggregate->tensors[tensor].totals, &many->totals);
    if (aggregate->weights) {
        fa_binned_merge(&aggregate->weights[tensor].weight, many->weight);
        fa_binned_merge(&aggregate->weights[tensor].delta_weight, many->delta_weight);
    }
}

void *fa_aggregate_open_sum(const fa_aggregate *aggregate, const fa_entry *entry, uint64_t element)
{
    return aggregate->sums + entry->sum_offset + element * fa_dtype_size(entry->fold_dtype);
}

void *fa_aggregate_sum(const fa_aggregate *aggregate, const fa_entry *entry, uint64_t element)
{
    return aggregate->sums + entry->sum_offset + element * fa_dtype_size(entry->sum_dtype);
}

size_t fa_aggregate_section_count(const fa_aggregate *aggregate)
{
    return 1 + aggregate->schema->count + (aggregate->weights != NULL);
}

fa_section fa_aggregate_section(const fa_aggregate *aggregate, size_t index)
{
    if (index == 0) {
        return (fa_section){(char *)aggregate->tensors,
                            aggregate->schema->count * sizeof *aggregate->tensors};
    }
    if (index > aggregate->schema->count) {
        return (fa_section){(char *)aggregate->weights,
                            aggregate->schema->count * sizeof *aggregate->weights};
    }
    const fa_entry *entry = &aggregate->schema->entries[index - 1];
    bool has_sum = aggregate->tensors[index - 1].has_sum && !entry->frozen;
    return (fa_section){fa_aggregate_open_sum(aggregate, entry, 0),
                        has_sum ? entry->elements * fa_dtype_size(entry->fold_dtype) : 0};
}

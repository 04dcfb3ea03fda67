#include "kernels/params.h"

#include <string.h>

/* The input and output slots, in order. */
typedef struct {
    const fa_slot *slots[FA_MAX_SLOTS];
    size_t count;
} interface;

static interface interface_of(const fa_params *params)
{
    interface visible = {.count = 0};
    for (size_t i = 0; i < FA_MAX_SLOTS && params->slots[i].name; i++) {
        if (params->slots[i].role != FA_WORKSPACE) {
            visible.slots[visible.count++] = &params->slots[i];
        }
    }
    return visible;
}

static bool same_slot(const fa_slot *a, const fa_slot *b)
{
    return a->role == b->role && a->dtype == b->dtype &&
           (a->name == b->name || (a->name && b->name && strcmp(a->name, b->name) == 0));
}

unsigned fa_params_distance(const fa_params *a, const fa_params *b)
{
    interface left = interface_of(a);
    interface right = interface_of(b);
    unsigned distance = a->layout == b->layout ? 0 : 2; /* another layout is further off than another type */
    for (size_t i = 0; i < left.count || i < right.count; i++) {
        distance += i >= left.count || i >= right.count || !same_slot(left.slots[i], right.slots[i]);
    }
    return distance;
}

uint64_t fa_params_hash(const fa_params *params)
{
    interface visible = interface_of(params);
    uint64_t packed = params->layout;
    for (size_t i = 0; i < visible.count; i++) {
        packed = packed << 8 | visible.slots[i]->dtype;
    }
    return packed * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

bool fa_params_identical(const fa_params *a, const fa_params *b)
{
    for (size_t i = 0; i < FA_MAX_SLOTS; i++) {
        if (!same_slot(&a->slots[i], &b->slots[i])) {
            return false;
        }
    }
    return a->layout == b->layout;
}

fa_dtype fa_params_dtype(const fa_params *params, const char *slot)
{
    for (size_t i = 0; i < FA_MAX_SLOTS && params->slots[i].name; i++) {
        if (strcmp(params->slots[i].name, slot) == 0) {
            return params->slots[i].dtype;
        }
    }
    return FA_NO_DTYPE;
}

fa_name fa_params_name(const char *op, const fa_params *params)
{
    interface visible = interface_of(params);
    const char *arguments[FA_MAX_SLOTS + 1];
    for (size_t i = 0; i < visible.count; i++) {
        arguments[i] = fa_name_dtype(visible.slots[i]->dtype);
    }
    arguments[visible.count] = fa_name_layout(params->layout);
    return fa_name_call(op, arguments, visible.count + 1);
}

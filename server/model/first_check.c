#include "server/model/first_check.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/pager.h"
#include "core/scalar.h"
#include "server/model/quantised.h"

typedef struct {
    char text[600];
    size_t length;
    bool is_full;
} flag_list;

static bool check_values(const fa_tensor *tensor, const fa_schema_rules *rules, bool *is_mask, fa_error *err)
{
    const fa_op *op = fa_op_find(FA_OP_PEAK);
    fa_abstract abstract;
    const fa_kernel *peak = op->infer_abstract(&(fa_operands){.sent = tensor}, &abstract, err)
                                ? fa_factory_match(rules->factory, op->name, &abstract.params, err)
                                : NULL;
    if (!peak) {
        return false;
    }
    uint64_t elements = fa_tensor_elements(tensor);
    *is_mask = isinf(fa_peak_of(peak, tensor->values, elements));
    for (uint64_t i = 0; *is_mask && i < elements; i++) {
        fa_pager_trim_at(i);
        if (isnan(fa_scalar_load(tensor->dtype, tensor->values, i))) {
            return fa_fail(err, FA_NON_FINITE,
                           "tensor '%s' of the initial model has a NaN at index %" PRIu64
                           "; initialise it, or use infinities if it is a mask",
                           tensor->name, i);
        }
    }
    return true;
}

/* Whether the pattern would keep only statistics and counters at the sites. */
static bool spares_parameters(const fa_roles *roles, const char *pattern)
{
    for (size_t i = 0; i < fa_model_count(roles->model); i++) {
        const fa_tensor *tensor = &fa_model_tensors(roles->model)[i];
        if (!roles->of[i].statistic && fa_dtype_is_float(tensor->dtype) &&
            fnmatch(pattern, tensor->name, 0) == 0) {
            return false;
        }
    }
    return true;
}

/* Layers name their statistics alike, so the end of a name makes a pattern for many. */
static void suggest_local(const fa_roles *roles, const char *name, flag_list *flags)
{
    char pattern[FA_MAX_TENSOR_NAME + 2];
    char flag[sizeof pattern + sizeof " --local ''"];
    const char *end = name + strlen(name);
    while (end > name && *end != '.' && *end != '/') {
        end--;
    }
    snprintf(pattern, sizeof pattern, "%s%s", end > name ? "*" : "", end);
    snprintf(flag, sizeof flag, " --local '%s'", pattern);
    if (flags->is_full || strstr(flags->text, flag)) {
        return;
    }
    if (!spares_parameters(roles, pattern)) {
        snprintf(flag, sizeof flag, " --local '%s'", name);
    }
    flags->is_full = flags->length + strlen(flag) >= sizeof flags->text;
    if (!flags->is_full) {
        flags->length = (size_t)(stpcpy(flags->text + flags->length, flag) - flags->text);
    }
}

static bool check_statistics_known(const fa_roles *roles, const fa_schema_rules *rules, fa_error *err)
{
    return !roles->statistics_unknown || !*rules->needs_statistics.text ||
           fa_fail(err, FA_INVALID,
                   "the model's tensors are named only by position, so nothing says which are running "
                   "statistics, and %s could make a variance negative; name each one, as in --statistics 4 "
                   "--statistics 5, or give --statistics " FA_NO_STATISTICS,
                   rules->needs_statistics.text);
}

bool fa_check_first_model(const fa_roles *roles, const fa_schema_rules *rules, fa_error *err)
{
    if (!fa_check_quantised(roles, err)) {
        return false;
    }
    const char *noised = NULL;
    flag_list flags = {0};
    for (size_t i = 0; i < fa_model_count(roles->model); i++) {
        const fa_tensor *tensor = &fa_model_tensors(roles->model)[i];
        const fa_role_set *set = &roles->of[i];
        if (set->withheld && !set->local) {
            return fa_fail(err, FA_INVALID,
                           "tensor '%.400s' has no values, because it was local in the run that this model "
                           "came from; give it values, or add --local '%.400s'",
                           tensor->name, tensor->name);
        }
        if (set->withheld || !fa_dtype_is_float(tensor->dtype)) {
            continue;
        }
        bool is_mask;
        if (!check_values(tensor, rules, &is_mask, err)) {
            return false;
        }
        if (rules->adds_noise && set->statistic && !set->frozen && !set->local && !is_mask) {
            noised = noised ? noised : tensor->name;
            suggest_local(roles, tensor->name, &flags);
        }
    }
    if (noised) {
        return fa_fail(err, FA_INVALID,
                       "--dp-noise would add noise to running statistics such as '%.200s', which can make a "
                       "variance negative; keep them at the sites by adding%s%s, or fix them with --freeze",
                       noised, flags.text, flags.is_full ? " and so on" : "");
    }
    return check_statistics_known(roles, rules, err);
}

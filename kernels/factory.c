/* Every choice is made when the factory is created, and kept in a hash table that never changes afterwards.
 * That table is the cache: a match is one probe of it, from any thread, with no lock. */
#include "kernels/factory.h"

#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "kernels/choice.h"
#include "kernels/params.h"
#include "kernels/register.h"

enum {
    NEAREST_LISTED = 3
};

typedef struct {
    fa_kernel kernel;
    fa_name name;
} entry;

struct fa_factory {
    fa_choice choice;
    entry *entries;
    size_t count;
    const fa_kernel **cache; /* open addressing, never over half full */
    size_t cache_size;       /* a power of two */
};

static bool serves(const fa_kernel *kernel, const char *op, const fa_params *params)
{
    return fa_params_distance(&kernel->params, params) == 0 && strcmp(kernel->op, op) == 0;
}

/* Where the kernel for this params-info is, or would go. */
static const fa_kernel **cache_slot(const fa_factory *factory, const char *op, const fa_params *params)
{
    size_t mask = factory->cache_size - 1;
    size_t at = fa_params_hash(params) & mask;
    while (factory->cache[at] && !serves(factory->cache[at], op, params)) {
        at = (at + 1) & mask;
    }
    return &factory->cache[at];
}

fa_kernel fa_create_plain(const fa_registration *row)
{
    return (fa_kernel){.op = row->op,
                       .params = row->params,
                       .backend = row->backend,
                       .isa = row->isa,
                       .launch = row->launch};
}

/* Checks a kernel against those before it. */
static bool check_kernel(const fa_factory *factory, const fa_kernel *kernel, fa_error *err)
{
    if (kernel->backend == FA_BACKEND_AUTO) {
        return fa_fail(err, FA_INVALID, "auto is a preference, not a back end");
    }
    if (kernel->workspace_bytes > FA_MAX_WORKSPACE) {
        return fa_fail(err, FA_INVALID, "it asks for %s of workspace; the limit is %s",
                       fa_name_bytes(kernel->workspace_bytes).text, fa_name_bytes(FA_MAX_WORKSPACE).text);
    }
    for (size_t i = 0; i < factory->count; i++) {
        const fa_kernel *other = &factory->entries[i].kernel;
        if (other->backend == kernel->backend && other->isa == kernel->isa &&
            serves(other, kernel->op, &kernel->params)) {
            return fa_fail(err, FA_INVALID, "%s",
                           fa_params_identical(&other->params, &kernel->params)
                               ? "it is a duplicate"
                               : "it is ambiguous: another differs from it only in workspace");
        }
    }
    return true;
}

static bool add_kernel(fa_factory *factory, const fa_registration *row, bool runs, fa_error *err)
{
    entry *added = &factory->entries[factory->count];
    added->name = fa_params_name(row->op, &row->params);
    added->kernel = runs ? row->create(row) : fa_create_plain(row);
    added->kernel.name = added->name.text;
    if (!runs) {
        added->kernel.launch = NULL;
    }
    if (!check_kernel(factory, &added->kernel, err)) {
        return fa_fail_within(err, "cannot register %s for %s on %s", added->name.text,
                              fa_backend_name(row->backend), fa_isa_name(row->isa));
    }
    factory->count++;
    return true;
}

static bool add_kernels(fa_factory *factory, const fa_kernel_table *table, fa_error *err)
{
    for (size_t i = 0; i < table->count; i++) {
        const fa_family *family = table->families[i];
        for (const fa_registration *row = family->rows; row < family->rows + family->count; row++) {
            if (!add_kernel(factory, row, fa_isa_supported(row->isa), err)) {
                return false;
            }
        }
    }
    return true;
}

static void choose_kernels(fa_factory *factory)
{
    const fa_choice *choice = &factory->choice;
    for (size_t i = 0; i < factory->count; i++) {
        const fa_kernel *kernel = &factory->entries[i].kernel;
        const fa_kernel **best = cache_slot(factory, kernel->op, &kernel->params);
        if (kernel->launch && (!*best || fa_choice_score(choice, kernel) > fa_choice_score(choice, *best))) {
            *best = kernel;
        }
    }
}

static bool allocate_tables(fa_factory *factory, const fa_kernel_table *table, fa_error *err)
{
    size_t rows = 0;
    for (size_t i = 0; i < table->count; i++) {
        rows += table->families[i]->count;
    }
    factory->cache_size = 1;
    while (factory->cache_size < 2 * rows) {
        factory->cache_size *= 2;
    }
    factory->entries = calloc(rows + 1, sizeof *factory->entries);
    factory->cache = calloc(factory->cache_size, sizeof *factory->cache);
    return (factory->entries && factory->cache) || fa_fail_memory(err);
}

fa_factory *fa_factory_create_from(const fa_kernel_table *table, const fa_choice *choice, fa_error *err)
{
    fa_factory *factory = calloc(1, sizeof *factory);
    if (!factory) {
        fa_fail_memory(err);
        return NULL;
    }
    if (!allocate_tables(factory, table, err) || !add_kernels(factory, table, err)) {
        fa_factory_free(factory);
        return NULL;
    }
    factory->choice = *choice;
    choose_kernels(factory);
    return factory;
}

fa_factory *fa_factory_create(fa_backend preferred, fa_error *err)
{
    fa_choice choice = {preferred, fa_calibration_load(fa_calibration_path().text)};
    return fa_factory_create_from(&fa_builtin_kernels, &choice, err);
}

void fa_factory_free(fa_factory *factory)
{
    if (factory) {
        free(factory->entries);
        free(factory->cache);
        free(factory);
    }
}

static void explain_no_match(const fa_factory *factory, const char *op, const fa_params *params,
                             fa_error *err)
{
    char nearest[NEAREST_LISTED * (sizeof(fa_name) + 2)] = "";
    size_t listed = 0;
    for (unsigned distance = 1; distance <= FA_MAX_SLOTS + 2; distance++) {
        for (size_t i = 0; i < factory->count && listed < NEAREST_LISTED; i++) {
            const fa_kernel *kernel = &factory->entries[i].kernel;
            if (strcmp(kernel->op, op) == 0 && fa_params_distance(&kernel->params, params) == distance &&
                fa_factory_selects(factory, kernel)) {
                FA_APPEND(nearest, "%s%s", listed++ > 0 ? ", " : "", kernel->name);
            }
        }
    }
    fa_error_set(err, FA_NO_KERNEL, "there is no kernel %s; %s%s", fa_params_name(op, params).text,
                 listed > 0 ? "the nearest are " : "that op has none on this CPU", nearest);
}

const fa_kernel *fa_factory_match(const fa_factory *factory, const char *op, const fa_params *params,
                                  fa_error *err)
{
    const fa_kernel *kernel = *cache_slot(factory, op, params);
    if (!kernel) {
        explain_no_match(factory, op, params, err);
    }
    return kernel;
}

size_t fa_factory_count(const fa_factory *factory)
{
    return factory->count;
}

const fa_kernel *fa_factory_at(const fa_factory *factory, size_t index)
{
    return &factory->entries[index].kernel;
}

bool fa_factory_selects(const fa_factory *factory, const fa_kernel *kernel)
{
    return *cache_slot(factory, kernel->op, &kernel->params) == kernel;
}

static bool can_run_on(const fa_factory *factory, const fa_kernel *like, fa_backend backend)
{
    for (size_t i = 0; i < factory->count; i++) {
        const fa_kernel *kernel = &factory->entries[i].kernel;
        if (kernel->launch && kernel->backend == backend && serves(kernel, like->op, &like->params)) {
            return true;
        }
    }
    return false;
}

bool fa_factory_explain(const fa_factory *factory, const fa_kernel *kernel, fa_name *reason)
{
    if (!fa_factory_selects(factory, kernel) || !can_run_on(factory, kernel, FA_BACKEND_BLAS) ||
        !can_run_on(factory, kernel, FA_BACKEND_SIMD)) {
        return false;
    }
    *reason = fa_choice_explain(&factory->choice, kernel);
    return true;
}

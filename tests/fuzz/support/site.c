#include "tests/fuzz/support/site.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "tests/fuzz/support/input.h"

#define SHAPE(...)                                                                                           \
    .rank = FA_COUNT(((uint64_t[]){__VA_ARGS__})), .shape = (const uint64_t[])                               \
    {                                                                                                        \
        __VA_ARGS__                                                                                          \
    }

static const fa_tensor tensors[] = {
    {"f64", FA_F64, SHAPE(4)},
    {"i64", FA_I64},
    {"u64", FA_U64, SHAPE(2)},
    {"c64", FA_C64, SHAPE(3)},
    {"f32", FA_F32, SHAPE(5, 7)},
    {"mask", FA_F32, SHAPE(3)},
    {"local", FA_F32, SHAPE(2)},
    {"i32", FA_I32, SHAPE(3)},
    {"f16", FA_F16, SHAPE(40)},
    {"bf16", FA_BF16, SHAPE(3, 6)},
    {"wide", FA_F16, SHAPE(2, FA_PIECE_VALUES + 5)},
    {"i8", FA_I8, SHAPE(9)},
    {"bool", FA_BOOL, SHAPE(3)},
    {"f6", FA_F6_E2M3, SHAPE(2, 6)},
    {"empty", FA_F32, SHAPE(0, 3)},
};

static const fa_backend backends[] = {FA_BACKEND_AUTO, FA_BACKEND_BLAS, FA_BACKEND_REFERENCE};

/* A fuzz target has nowhere else to keep what outlasts one input. */
static fuzz_site sites[3 * FA_COUNT(backends)];

static void fill_floats(const fa_tensor *tensor)
{
    double edge = strcmp(tensor->name, "mask") == 0 ? INFINITY
                  : tensor->dtype == FA_F64         ? 1e280 /* a delta from much more is refused outright */
                                                    : fa_dtype_max(tensor->dtype);
    const double values[] = {edge, 1, -edge, 0, -0.5, edge / 2};
    for (uint64_t i = 0; i < fa_tensor_elements(tensor); i++) {
        fa_scalar_store(tensor->dtype, (void *)tensor->values, i, values[i % FA_COUNT(values)]);
    }
}

static fa_model *make_model(void)
{
    fa_error err = {0};
    fa_model *model = fa_model_create(&err);
    fuzz_require_ok(model, &err);
    for (size_t i = 0; i < FA_COUNT(tensors); i++) {
        fuzz_require_ok(fa_model_add(model, &tensors[i], &err), &err);
    }
    fuzz_require_ok(fa_model_allocate(model, &err), &err);
    for (size_t i = 0; i < FA_COUNT(tensors); i++) {
        if (fa_dtype_is_float(tensors[i].dtype)) {
            fill_floats(&fa_model_tensors(model)[i]);
        }
    }
    return model;
}

static void make_schema(fuzz_site *site, size_t number)
{
    fa_error err = {0};
    bool binned = number >= 2 * FA_COUNT(backends);
    site->factory = fa_factory_create(backends[binned ? number % FA_COUNT(backends) : number / 2], &err);
    fuzz_require_ok(site->factory, &err);
    fa_model *model = make_model();
    fa_schema_rules rules = {site->factory, number % 2 && !binned ? FA_F32 : FA_F64, binned,
                             .local = {{"local"}, 1}};
    site->schema = fa_schema_create(model, &rules, &err);
    fuzz_require_ok(site->schema && fa_schema_copy_values(site->schema, model, &err), &err);
    fa_model_free(model);
}

static void make_base(fuzz_site *site)
{
    const fa_schema *schema = site->schema;
    fa_error err = {0};
    site->base.fd = memfd_create("base", MFD_CLOEXEC);
    site->base.notes = calloc(FA_COUNT(tensors), sizeof *site->base.notes);
    fuzz_require(site->base.fd >= 0 && site->base.notes, "there is room for the first model");
    fuzz_require_ok(fa_fs_write(site->base.fd, schema->values, schema->bytes, 0, &err), &err);
    site->base.references = 1;
    for (size_t i = 0; i < schema->count; i++) {
        const fa_entry *entry = &schema->entries[i];
        if (entry->peak && !entry->frozen) {
            site->base.notes[i].peak = fa_peak_of(entry->peak, entry->tensor->values, entry->elements);
        }
    }
}

static void remove_folders(void)
{
    for (size_t i = 0; i < FA_COUNT(sites); i++) {
        rmdir(sites[i].staging.directory.text);
    }
}

static void make_folder(fuzz_site *site)
{
    const char *temporary = getenv("TMPDIR");
    fa_path folder = fa_path_of("%s/fedagg-fuzz-XXXXXX", temporary ? temporary : "/tmp");
    fuzz_require(mkdtemp(folder.text) && atexit(remove_folders) == 0, "there is a temporary folder");
    site->staging.directory = folder;
    site->state = (fa_state){.root = folder, .rounds = folder, .journal = folder, .salt = 7};
}

fuzz_site *fuzz_site_for(uint8_t choice)
{
    size_t number = choice % FA_COUNT(sites);
    fuzz_site *site = &sites[number];
    if (site->engine) {
        return site;
    }
    make_schema(site, number);
    make_base(site);
    make_folder(site);
    fa_error err = {0};
    site->staging.budget = fa_budget_create((fa_usage){.memory = 64 * FA_KIB, .disk = FA_GIB}, &err);
    fuzz_require_ok(site->staging.budget && fa_aggregate_init(&site->aggregate, site->schema, &err), &err);
    site->engine = fa_engine_create(&site->aggregate, 1, &err);
    static const fa_optimizer_options plain_mean = {.name = "none", .drops_remainders = true};
    fa_optimizer *optimizer = fa_optimizer_open(&plain_mean, &site->state, site->schema, 0, &err);
    fuzz_require_ok(site->engine && optimizer, &err);
    site->closing_pass = fa_closing_pass_create(&site->aggregate, site->engine, optimizer, &err);
    fuzz_require_ok(site->closing_pass, &err);
    return site;
}

void fuzz_site_fold(fuzz_site *site, fa_staged_update *const *batch, size_t count)
{
    fa_error err = {0};
    fuzz_require_ok(fa_engine_fold(site->engine, batch, count, &err), &err);
}

static void check_and_restore(fuzz_site *site, const fa_entry *entry)
{
    fuzz_require(!entry->frozen, "a frozen tensor has no sum");
    if (entry->peak) {
        fuzz_require(isfinite(fa_peak_of(entry->peak, entry->tensor->values, entry->elements)),
                     "whatever is accepted gives a finite mean");
    }
    fa_error err = {0};
    char *values = site->schema->values + entry->offset;
    fuzz_require_ok(fa_fs_read(site->base.fd, values, entry->bytes, entry->offset, &err), &err);
}

void fuzz_site_publish(fuzz_site *site)
{
    fa_tensor_notes notes[FA_COUNT(tensors)] = {0};
    fa_error err = {0};
    fuzz_require_ok(fa_closing_pass_run(site->closing_pass, &(fa_closing_target){1, notes}, &err), &err);
    for (size_t i = 0; i < site->schema->count; i++) {
        if (notes[i].changed_in > 0) {
            check_and_restore(site, &site->schema->entries[i]);
        }
    }
    fa_aggregate_reset(&site->aggregate);
    fa_usage usage = fa_budget_usage(site->staging.budget);
    fuzz_require(usage.memory == 0 && usage.disk == 0, "the budgets get everything back");
}

/* fedagg plan: each tensor's kernel, and the memory and disk that serving the model needs. */
#include <jansson.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/daemon_options.h"
#include "cli/forecast.h"
#include "cli/scratch.h"
#include "core/checked.h"
#include "core/files/hf/files.h"
#include "core/names.h"
#include "kernels/masked_sum/masked_sum.h"
#include "server/aggregate/rules/rule.h"
#include "server/daemon/plan.h"
#include "server/model/first.h"

enum {
    WIDEST_NAME = 60
};

typedef struct {
    const char *key, *label;
    uint64_t bytes; /* UINT64_MAX: no bound */
} need;

typedef struct {
    need memory[12], disk[4], io[2];
} needs;

static needs list_needs(const fa_config *config, const fa_schema *schema)
{
    fa_plan plan = fa_plan_make(config, schema);
    bool has_limit = config->run.memory_limit > 0;
    need total = {"total", "at most", plan.memory};
    need quotas = {"quotas",
                   has_limit ? "quotas for unfinished input"
                             : "more, if peers fill every quota for unfinished input",
                   plan.quotas};
    return (needs){
        .memory = {{"models", "the model, and one that is arriving", plan.models},
                   {"sums", "sums", plan.sums},
                   {"algorithm", "the rule and the optimiser", plan.algorithm},
                   {"window", "pages of files", plan.window},
                   {"staging", "staging (--memory-budget)", plan.staging},
                   {"overhead", "the program and its tables", plan.overhead},
                   {"connections", "connections", plan.connections},
                   {"clients", "the clients of a round", plan.clients},
                   has_limit ? quotas : total,
                   has_limit ? total : quotas,
                   {"limit", has_limit ? "--memory-limit" : "the default --memory-limit here",
                    config->shares.limit},
                   {"least_limit", "the least --memory-limit that works",
                    fa_plan_least_limit(config, schema, 0, config->json ? 1 : FA_MIB)}},
        .disk = {{"scratch", "scratch files, for what does not fit in memory", plan.scratch},
                 {"versions", "kept versions", plan.versions},
                 {"journal", "the journal and its checkpoints", plan.journal},
                 {"each_upload", "each upload under way, up to --disk-budget", plan.upload}},
        .io = {{"scratch_reads", "read from scratch files, unless the page cache has them", plan.scratch_io},
               {"scratch_writes", "written to scratch files", plan.scratch_io}},
    };
}

/* The kernel that adds up the clients' values, or NULL if they send none. */
static const fa_kernel *kernel_of(const fa_config *config, const fa_schema *schema, const fa_entry *entry)
{
    if (entry->frozen) {
        return NULL;
    }
    fa_error ignored; /* every word has a reference kernel */
    fa_params words = FA_MASKED_SUM_PARAMS(fa_masked_word(entry));
    return fa_rule_of(&config->run.aggregate)->is_masked
               ? fa_factory_match(schema->rules.factory, FA_OP_MASKED_SUM, &words, &ignored)
               : entry->fold;
}

static void print_tensors(const fa_config *config, const fa_schema *schema)
{
    size_t width = strlen("tensor");
    size_t type_width = strlen("type");
    for (size_t i = 0; i < schema->count; i++) {
        type_width = fa_max(type_width, strlen(fa_name_dtype(schema->entries[i].tensor->dtype)));
        width = fa_max(width, fa_min(strlen(schema->entries[i].tensor->name), WIDEST_NAME));
    }
    printf("%-*s  %-*s  %-20s  %10s  %s\n", (int)width, "tensor", (int)type_width, "type", "shape", "size",
           "kernel");
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        const fa_tensor *tensor = entry->tensor;
        printf("%-*s  %-*s  %-20s  %10s  ", (int)width, tensor->name, (int)type_width,
               fa_name_dtype(tensor->dtype), fa_name_shape(tensor->shape, tensor->rank).text,
               fa_name_bytes(entry->bytes).text);
        const fa_kernel *kernel = kernel_of(config, schema, entry);
        if (!kernel) {
            fputs(entry->local ? "none: local" : "none: frozen", stdout);
        } else {
            printf("%s on %s, %s", kernel->name, fa_backend_name(kernel->backend), fa_isa_name(kernel->isa));
        }
        fputs(entry->purpose == FA_STATISTIC ? "; statistic" : "", stdout);
        for (size_t i = 1; i < entry->name_count; i++) {
            printf("; also named %s", schema->names[entry->first_name + i].text);
        }
        putchar('\n');
    }
    printf("\n%zu tensors, %s in an update\n", schema->count,
           fa_name_bytes(fa_rule_update_bytes(&config->run.aggregate, schema)).text);
}

static void print_needs(const char *title, const need *rows, size_t count)
{
    printf("\n%s\n", title);
    for (size_t i = 0; i < count; i++) {
        printf("  %10s  %s\n", rows[i].bytes == UINT64_MAX ? "unbounded" : fa_name_bytes(rows[i].bytes).text,
               rows[i].label);
    }
}

static json_t *tensor_json(const fa_entry *entry, const fa_kernel *kernel)
{
    json_t *shape = json_array();
    for (size_t axis = 0; axis < entry->tensor->rank; axis++) {
        json_array_append_new(shape, json_integer((json_int_t)entry->tensor->shape[axis]));
    }
    return json_pack("{s:s, s:s, s:o, s:I, s:b, s:b, s:s?, s:s?, s:s?}", "name", entry->tensor->name, "dtype",
                     fa_name_dtype(entry->tensor->dtype), "shape", shape, "bytes", (json_int_t)entry->bytes,
                     "frozen", entry->frozen && !entry->local, "local", entry->local, "kernel",
                     kernel ? kernel->name : NULL, "backend",
                     kernel ? fa_backend_name(kernel->backend) : NULL, "isa",
                     kernel ? fa_isa_name(kernel->isa) : NULL);
}

static json_t *needs_json(const need *rows, size_t count)
{
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++) {
        json_object_set_new(object, rows[i].key,
                            rows[i].bytes > INT64_MAX ? json_null()
                                                      : json_integer((json_int_t)rows[i].bytes));
    }
    return object;
}

static bool print_json(const fa_config *config, const fa_schema *schema, const needs *all, fa_error *err)
{
    json_t *tensors = json_array();
    bool complete = true;
    for (size_t i = 0; complete && i < schema->count; i++) {
        const fa_entry *entry = &schema->entries[i];
        complete = json_array_append_new(tensors, tensor_json(entry, kernel_of(config, schema, entry))) == 0;
    }
    json_t *json =
        json_pack("{s:o, s:I, s:o, s:o, s:o}", "tensors", tensors, "payload_bytes",
                  (json_int_t)fa_rule_update_bytes(&config->run.aggregate, schema), "memory",
                  needs_json(all->memory, FA_COUNT(all->memory)), "disk",
                  needs_json(all->disk, FA_COUNT(all->disk)), "io", needs_json(all->io, FA_COUNT(all->io)));
    bool ok = complete && json && fa_add_privacy_plan(json, config) &&
              json_dumpf(json, stdout, JSON_INDENT(2)) == 0 && putchar('\n') != EOF;
    json_decref(json);
    return ok || fa_fail_errno(err, "cannot print the plan");
}

static bool print_plan(const fa_config *config, const fa_schema *schema, fa_error *err)
{
    needs all = list_needs(config, schema);
    if (config->json) {
        return print_json(config, schema, &all, err);
    }
    print_tensors(config, schema);
    print_needs("Memory", all.memory, FA_COUNT(all.memory));
    print_needs("Disk", all.disk, FA_COUNT(all.disk));
    if (all.io[0].bytes > 0) {
        print_needs("Extra I/O in each round", all.io, FA_COUNT(all.io));
    }
    fa_print_privacy_plan(config);
    return true;
}

int fa_command_plan(int argc, char **argv)
{
    fa_config config = {0};
    int status;
    if (!fa_daemon_options_parse(&fa_plan_syntax, argc, argv, &config, &status)) {
        return status;
    }
    fa_error err;
    fa_scratch_enable();
    fa_factory *factory = fa_factory_create(config.run.aggregate.kernel_backend, &err);
    fa_model *given = factory ? fa_model_load_with_files(config.run.model, &err) : NULL;
    fa_schema_rules rules = fa_rules_for_schema(&config.run.aggregate, factory);
    fa_model *model = given ? fa_first_model(given, &rules, &err) : NULL;
    fa_schema *schema = model ? fa_schema_create(model, &rules, &err) : NULL;
    bool ok = schema && fa_rule_check_round_size(&config.run.aggregate, schema, &err) &&
              print_plan(&config, schema, &err);
    fa_schema_free(schema);
    fa_model_free(model);
    fa_model_free(given);
    fa_factory_free(factory);
    fa_daemon_options_close(&config);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

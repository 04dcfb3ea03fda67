/* Times the close of a round under a rule that shelves: the daemon's own code, from the updates' files to the
 * new model's values. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/aggregate/combiner.h"
#include "server/daemon/config/config.h"

static const char usage[] = "Usage: fedagg-bench-rules FOLDER REPEATS [the options of fedagg plan]\n\n"
                            "FOLDER holds 1.payload, 2.payload and so on up to --clients-per-round, each the "
                            "bytes of all the model's\n"
                            "tensors. It closes a round of them REPEATS times after a warm-up, prints the "
                            "CPU seconds of each, and leaves\n"
                            "the result in FOLDER/result.safetensors.\n";

typedef struct {
    fa_config settings;
    fa_factory *factory;
    fa_schema *schema;
    fa_staging staging;
    fa_state state;
    fa_combiner combiner;
    fa_tensor_notes *notes;
} bench;

static bool describe_update(bench *self, fa_staged_update *update, uint64_t number, fa_error *err)
{
    for (size_t i = 0; i < self->schema->count; i++) {
        if (!fa_update_add(update, self->schema->entries[i].tensor, err)) {
            return false;
        }
    }
    return fa_stage_adopt_file(&update->stage, (fa_payload_file){number, self->schema->bytes}, err);
}

static bool shelve(bench *self, uint64_t number, fa_error *err)
{
    char name[32];
    snprintf(name, sizeof name, "client-%05" PRIu64, number);
    fa_staged_update *update = fa_update_create(self->schema, &self->staging,
                                                &(fa_update_meta){.client = name, .weight = 1}, false, err);
    if (!update) {
        return false;
    }
    if (!describe_update(self, update, number, err) || !fa_combiner_add(&self->combiner, &update, 1, err)) {
        fa_update_release(update);
        return false;
    }
    fa_payload_file file;
    return fa_combiner_retire(&self->combiner, update, &file, err);
}

static bool close_round(bench *self, bool is_timed, fa_error *err)
{
    fa_tally tally = {.accepted = self->settings.run.aggregate.clients_per_round};
    for (uint64_t number = 1; number <= tally.accepted; number++) {
        if (!shelve(self, number, err)) {
            return false;
        }
    }
    uint64_t start = fa_engine_cpu(self->combiner.engine);
    if (!fa_combiner_finish(&self->combiner, &tally, &(fa_closing_target){1, self->notes}, err)) {
        return false;
    }
    if (is_timed) {
        printf("%.6f\n", fa_seconds(fa_engine_cpu(self->combiner.engine) - start));
    }
    fa_combiner_begin_round(&self->combiner);
    return true;
}

static bool prepare(bench *self, fa_error *err)
{
    const fa_config *config = &self->settings;
    if (!fa_rule_of(&config->run.aggregate)->buffers_updates) {
        return fa_fail(err, FA_INVALID, "--aggregator %s folds as it goes; bench/run-kernels times that",
                       config->run.aggregate.aggregator);
    }
    self->factory = fa_factory_create(config->run.aggregate.kernel_backend, err);
    fa_model *model = self->factory ? fa_model_load(config->run.model, err) : NULL;
    fa_schema_rules rules = fa_rules_for_schema(&config->run.aggregate, self->factory);
    self->schema = model ? fa_schema_create(model, &rules, err) : NULL;
    bool ok = self->schema && fa_schema_copy_values(self->schema, model, err);
    fa_model_free(model);
    if (!ok) {
        return false;
    }
    self->notes = calloc(self->schema->count, sizeof *self->notes);
    self->staging.budget = fa_budget_create((fa_usage){config->run.memory_budget, UINT64_MAX}, err);
    return self->staging.budget && (self->notes || fa_fail_memory(err)) &&
           fa_combiner_open(&self->combiner, &config->run.aggregate, &self->state, self->schema, 0, err);
}

static bool run(bench *self, const char *folder, uint64_t repeats, fa_error *err)
{
    self->staging.directory = fa_path_of("%s", folder);
    bool ok = prepare(self, err);
    for (uint64_t round = 0; ok && round <= repeats; round++) {
        ok = close_round(self, round > 0, err);
    }
    ok = ok && fa_model_save(self->schema->model, fa_path_of("%s/result.safetensors", folder).text, err);
    fa_combiner_close(&self->combiner);
    fa_budget_free(self->staging.budget);
    free(self->notes);
    fa_schema_free(self->schema);
    fa_factory_free(self->factory);
    return ok;
}

int main(int argc, char **argv)
{
    bool wants_help = fa_options_want_help(argc, argv);
    uint64_t repeats = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    if (wants_help || repeats == 0) {
        fputs(usage, wants_help ? stdout : stderr);
        return wants_help ? 0 : 2;
    }
    bench self = {0};
    fa_error err;
    int status = 2;
    if (fa_options_parse(&fa_plan_syntax, argc - 2, argv + 2, &self.settings, &err)) {
        status = run(&self, argv[1], repeats, &err) ? 0 : 1;
    }
    if (status != 0) {
        fprintf(stderr, "fedagg-bench-rules: %s\n", err.message);
    }
    return status;
}

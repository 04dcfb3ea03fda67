#include "server/base/cost/meter.h"

#include <stdlib.h>
#include <string.h>

#include "server/base/cost/request.h"

/* Reads "a,b" as a set of the registry's rows. */
static bool choose(const fa_registry *registry, const char *names, fa_row_set *chosen, fa_error *err)
{
    while (*names) {
        fa_name name;
        size_t length = strcspn(names, ",");
        snprintf(name.text, sizeof name.text, "%.*s", (int)fa_min(length, sizeof name.text), names);
        const char *row = fa_registry_require(registry, name.text, err);
        if (!row) {
            return false;
        }
        *chosen |= fa_row_set_of((size_t)(row - (const char *)registry->rows) / registry->row_size);
        names += length + (names[length] == ',');
    }
    return true;
}

static bool set_up(fa_meter *meter, const fa_meter_options *options, fa_error *err)
{
    const char *accessors = options->accessors ? options->accessors : FA_DEFAULT_ACCESSORS;
    const char *measurements = options->measurements ? options->measurements : FA_DEFAULT_MEASUREMENTS;
    if (!choose(&fa_accessor_registry, accessors, &meter->accessors, err) ||
        !choose(&fa_measurement_registry, measurements, &meter->measurements, err)) {
        return false;
    }
    for (size_t row = 0; row < FA_MEASUREMENTS; row++) {
        const fa_measurement *measurement = fa_meter_measurement(meter, row);
        meter->clocks_turns |= measurement && measurement->turn_clock;
    }
    if (options->log_path) {
        meter->log = fa_cost_log_open(options->log_path, options->log_limit, &meter->phases, err);
        if (!meter->log) {
            return false;
        }
    }
    if (options->trace_path) {
        meter->trace = fa_trace_open(options->trace_path, FA_TRACE_MAX_BYTES, err);
        return meter->trace != NULL;
    }
    return true;
}

fa_meter *fa_meter_create(const fa_meter_options *options, fa_error *err)
{
    fa_meter *meter = calloc(1, sizeof *meter);
    if (!meter) {
        fa_fail_memory(err);
        return NULL;
    }
    pthread_mutex_init(&meter->phases.growing, NULL);
    pthread_mutex_init(&meter->metrics.lock, NULL);
    if (!set_up(meter, options, err)) {
        fa_meter_free(meter);
        return NULL;
    }
    return meter;
}

void fa_meter_free(fa_meter *meter)
{
    if (meter) {
        fa_trace_close(meter->trace);
        fa_cost_log_close(meter->log);
        pthread_mutex_destroy(&meter->metrics.lock);
        pthread_mutex_destroy(&meter->phases.growing);
        free(meter);
    }
}

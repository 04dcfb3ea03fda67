#include "report.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/names.h"

static const struct {
    const char *key, *label;
} stages[STAGE_COUNT] = {
    [STAGE_PUSH] = {"push", "push, to the last receipt"},
    [STAGE_ROUND] = {"round", "push, fold and publish"},
    [STAGE_SINK] = {"tcp_sink", "bare TCP sink"},
    [STAGE_PULL] = {"pull", "pull"},
    [STAGE_SOURCE] = {"tcp_source", "bare TCP source"},
    [STAGE_DISK] = {"disk", "plain write and sync"},
    [STAGE_TLS_SINK] = {"tls_sink", "bare OpenSSL sink"},
    [STAGE_BATCHING_SINK] = {"batching_sink", "bare sink, batching"},
};

static const struct {
    stage subject, limit;
} comparisons[] = {
    {STAGE_PUSH, STAGE_SINK},           {STAGE_ROUND, STAGE_SINK},  {STAGE_PUSH, STAGE_TLS_SINK},
    {STAGE_ROUND, STAGE_TLS_SINK},      {STAGE_PULL, STAGE_SOURCE}, {STAGE_PUSH, STAGE_DISK},
    {STAGE_ROUND, STAGE_BATCHING_SINK},
};

typedef struct {
    double median, least, most;
} spread;

typedef struct {
    spread gb_per_second, updates_per_second, cpu_seconds_per_gb;
} figures;

typedef struct {
    spread throughput, cpu;
} ratios;

typedef enum {
    DELAY_PUBLISH,
    DELAY_COPY,
    DELAY_LOADED_MEDIAN, /* this and the rest only under --probe */
    DELAY_LOADED_TAIL,
    DELAY_UNLOADED_TAIL,
    DELAY_COUNT
} delay;

static const struct {
    const char *key, *label;
} delays[DELAY_COUNT] = {
    [DELAY_PUBLISH] = {"publish", "last receipt to the new version's first byte"},
    [DELAY_COPY] = {"memcpy", "one memcpy of the model"},
    [DELAY_LOADED_MEDIAN] = {"status_p50", "status request during the round, median"},
    [DELAY_LOADED_TAIL] = {"status_p99", "status request during the round, p99"},
    [DELAY_UNLOADED_TAIL] = {"status_p99_beside_sink", "status request while the bare sink is busy, p99"},
};

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static spread spread_of(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, compare_doubles);
    return (spread){(samples[(count - 1) / 2] + samples[count / 2]) / 2, samples[0], samples[count - 1]};
}

bool stage_is_measured(const settings *wanted, stage which)
{
    return (which != STAGE_DISK || settings_journalled(wanted)) && (which != STAGE_TLS_SINK || wanted->tls) &&
           (which != STAGE_BATCHING_SINK || wanted->throttle > 0);
}

static figures figures_of(const settings *wanted, const results *measured, stage which)
{
    double gigabytes = (double)(wanted->clients * measured->update_bytes) / 1e9;
    double throughput[MAX_ROUNDS], rate[MAX_ROUNDS], cpu[MAX_ROUNDS];
    for (size_t i = 0; i < wanted->rounds; i++) {
        timing taken = measured->rounds[1 + i][which];
        throughput[i] = gigabytes / fa_seconds(taken.wall);
        rate[i] = (double)wanted->clients / fa_seconds(taken.wall);
        cpu[i] = fa_seconds(taken.cpu) / gigabytes;
    }
    return (figures){spread_of(throughput, wanted->rounds), spread_of(rate, wanted->rounds),
                     spread_of(cpu, wanted->rounds)};
}

/* Taken round by round, so that a slow spell of the machine falls on both sides. */
static ratios ratios_of(const settings *wanted, const results *measured, stage subject, stage limit)
{
    double throughput[MAX_ROUNDS], cpu[MAX_ROUNDS];
    for (size_t i = 0; i < wanted->rounds; i++) {
        const timing *round = measured->rounds[1 + i];
        throughput[i] = (double)round[limit].wall / (double)round[subject].wall;
        cpu[i] = (double)round[subject].cpu / (double)fa_max(round[limit].cpu, 1);
    }
    return (ratios){spread_of(throughput, wanted->rounds), spread_of(cpu, wanted->rounds)};
}

static delay delays_measured(const settings *wanted)
{
    return wanted->probe ? DELAY_COUNT : DELAY_LOADED_MEDIAN;
}

static spread milliseconds_of(const settings *wanted, const results *measured, delay which)
{
    double samples[MAX_ROUNDS];
    for (size_t i = 1; i <= wanted->rounds; i++) {
        const uint64_t times[DELAY_COUNT] = {
            [DELAY_PUBLISH] = measured->rounds[i][STAGE_ROUND].wall - measured->rounds[i][STAGE_PUSH].wall,
            [DELAY_COPY] = measured->copy_time[i],
            [DELAY_LOADED_MEDIAN] = measured->loaded[i].p50,
            [DELAY_LOADED_TAIL] = measured->loaded[i].p99,
            [DELAY_UNLOADED_TAIL] = measured->unloaded[i].p99,
        };
        samples[i - 1] = fa_seconds(times[which]) * 1e3;
    }
    return spread_of(samples, wanted->rounds);
}

static fa_name cell(spread value, int decimals)
{
    fa_name text;
    snprintf(text.text, sizeof text.text, "%.*f (%.*f-%.*f)", decimals, value.median, decimals, value.least,
             decimals, value.most);
    return text;
}

static void print_stages(const settings *wanted, const results *measured)
{
    printf("%-28s %-20s %-26s %s\n", "", "GB/s", "updates/s", "server CPU s/GB");
    for (stage which = 0; which < STAGE_COUNT; which++) {
        if (stage_is_measured(wanted, which)) {
            figures row = figures_of(wanted, measured, which);
            printf("%-28s %-20s %-26s %s\n", stages[which].label, cell(row.gb_per_second, 2).text,
                   cell(row.updates_per_second, 1).text, cell(row.cpu_seconds_per_gb, 3).text);
        }
    }
}

static void print_ratios(const settings *wanted, const results *measured)
{
    printf("%-49s %-26s %s\n", "Ratios", "throughput", "server CPU");
    for (size_t i = 0; i < FA_COUNT(comparisons); i++) {
        stage subject = comparisons[i].subject;
        stage limit = comparisons[i].limit;
        if (stage_is_measured(wanted, limit)) {
            ratios row = ratios_of(wanted, measured, subject, limit);
            printf("%-26s / %-20s %-26s %s\n", stages[subject].label, stages[limit].label,
                   cell(row.throughput, 2).text, cell(row.cpu, 2).text);
        }
    }
}

static void print_delays(const settings *wanted, const results *measured)
{
    printf("%-49s %s\n", "Delays", "ms");
    for (delay which = 0; which < delays_measured(wanted); which++) {
        printf("%-49s %s\n", delays[which].label, cell(milliseconds_of(wanted, measured, which), 2).text);
    }
}

void report_table(const settings *wanted, const results *measured)
{
    printf("%" PRIu64 " updates of %" PRIu64 " values in %" PRIu64 " tensors, %" PRIu64
           " at a time, with --durability %s%s.\n",
           wanted->clients, wanted->values, wanted->tensors, wanted->concurrency, wanted->durability,
           wanted->tls ? ", over TLS" : "");
    if (wanted->throttle > 0) {
        printf("Each upload is limited to %" PRIu64 " Mbit/s.\n", wanted->throttle);
    }
    printf("Medians (least-most) of %" PRIu64
           " rounds after a warm-up. The clients share the server's machine.\n\n",
           wanted->rounds);
    print_stages(wanted, measured);
    putchar('\n');
    print_ratios(wanted, measured);
    putchar('\n');
    print_delays(wanted, measured);
    timing first = measured->rounds[0][STAGE_ROUND];
    printf("\nThe warm-up round took %.2f s, and %.2f s of the server's CPU.\n", fa_seconds(first.wall),
           fa_seconds(first.cpu));
    printf("The server's peak memory was %s. The last published mean is right to %.2f ulp.\n",
           fa_name_bytes(measured->peak_memory).text, measured->mean_error_ulps);
}

static json_t *spread_json(spread value)
{
    return json_pack("{sf sf sf}", "median", value.median, "least", value.least, "most", value.most);
}

/* Gives the object, or releases it and gives NULL. */
static json_t *with_member(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0) {
        json_decref(object);
        return NULL;
    }
    return object;
}

static json_t *stages_json(const settings *wanted, const results *measured)
{
    json_t *json = json_object();
    for (stage which = 0; which < STAGE_COUNT; which++) {
        if (stage_is_measured(wanted, which)) {
            figures row = figures_of(wanted, measured, which);
            json = with_member(json, stages[which].key,
                               json_pack("{ss so so so}", "what", stages[which].label, "gb_per_second",
                                         spread_json(row.gb_per_second), "updates_per_second",
                                         spread_json(row.updates_per_second), "cpu_seconds_per_gb",
                                         spread_json(row.cpu_seconds_per_gb)));
        }
    }
    return json;
}

static json_t *ratios_json(const settings *wanted, const results *measured)
{
    json_t *json = json_object();
    for (size_t i = 0; i < FA_COUNT(comparisons); i++) {
        stage subject = comparisons[i].subject;
        stage limit = comparisons[i].limit;
        if (stage_is_measured(wanted, limit)) {
            ratios row = ratios_of(wanted, measured, subject, limit);
            fa_name key;
            snprintf(key.text, sizeof key.text, "%s/%s", stages[subject].key, stages[limit].key);
            json = with_member(
                json, key.text,
                json_pack("{so so}", "throughput", spread_json(row.throughput), "cpu", spread_json(row.cpu)));
        }
    }
    return json;
}

static json_t *delays_json(const settings *wanted, const results *measured)
{
    json_t *json = json_object();
    for (delay which = 0; which < delays_measured(wanted); which++) {
        json = with_member(json, delays[which].key,
                           json_pack("{ss so}", "what", delays[which].label, "milliseconds",
                                     spread_json(milliseconds_of(wanted, measured, which))));
    }
    return json;
}

static json_t *settings_json(const settings *wanted)
{
    return json_pack("{sI sI sI sI sI ss sb sI}", "clients", (json_int_t)wanted->clients, "concurrency",
                     (json_int_t)wanted->concurrency, "values", (json_int_t)wanted->values, "tensors",
                     (json_int_t)wanted->tensors, "rounds", (json_int_t)wanted->rounds, "durability",
                     wanted->durability, "tls", wanted->tls, "throttle", (json_int_t)wanted->throttle);
}

bool report_json(const settings *wanted, const results *measured, fa_error *err)
{
    json_t *json = with_member(json_object(), "settings", settings_json(wanted));
    json = with_member(json, "stages", stages_json(wanted, measured));
    json = with_member(json, "ratios", ratios_json(wanted, measured));
    json = with_member(json, "delays", delays_json(wanted, measured));
    timing first = measured->rounds[0][STAGE_ROUND];
    json = with_member(
        json, "first_round",
        json_pack("{sf sf}", "seconds", fa_seconds(first.wall), "cpu_seconds", fa_seconds(first.cpu)));
    json = with_member(json, "peak_memory_bytes", json_integer((json_int_t)measured->peak_memory));
    json = with_member(json, "mean_error_ulps", json_real(measured->mean_error_ulps));
    bool printed = json && json_dumpf(json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(4)) == 0;
    json_decref(json);
    putchar('\n');
    return printed || fa_fail(err, FA_IO, "cannot print the results");
}

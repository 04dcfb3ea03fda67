/* The totals in Prometheus's text format. Label values are the program's own names, so none needs escaping.
 */
#include "server/base/cost/exposition.h"

#include <inttypes.h>

#include "core/clock.h"

typedef struct {
    const fa_phase_totals *totals;
    const fa_phase *phases;
    size_t count;
    FILE *out;
} scrape;

static const char *const ok_labels[] = {"ok=\"false\"", "ok=\"true\""};

static void write_heading(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_outcomes(const scrape *from)
{
    const char *name = "fedagg_requests_total";
    write_heading(from->out, name, "counter", "Calls that have ended, by outcome: ok, or a reason code.");
    for (size_t i = 0; i < from->count; i++) {
        const fa_outcome_count *outcomes = from->totals[i].outcomes;
        for (size_t row = 0; row < FA_MAX_OUTCOMES && outcomes[row].name; row++) {
            fprintf(from->out, "%s{call=\"%s\",outcome=\"%s\"} %" PRIu64 "\n", name,
                    from->phases[i].path.text, outcomes[row].name, outcomes[row].count);
        }
    }
}

static void write_times(const scrape *from, size_t measurement)
{
    char name[64];
    snprintf(name, sizeof name, "fedagg_phase_%s_seconds", fa_measurements[measurement].name);
    write_heading(from->out, name, "histogram", fa_measurements[measurement].help);
    for (size_t i = 0; i < from->count; i++) {
        for (size_t ok = 0; ok < FA_COUNT(ok_labels); ok++) {
            const fa_histogram *histogram = &from->totals[i].by_ok[ok].times[measurement];
            if (histogram->count > 0) {
                char labels[256];
                snprintf(labels, sizeof labels, "phase=\"%s\",%s", from->phases[i].path.text, ok_labels[ok]);
                fa_histogram_write(histogram, &fa_nanosecond_scale, name, labels, from->out);
            }
        }
    }
}

static void write_self_times(const scrape *from)
{
    const char *name = "fedagg_phase_self_seconds_total";
    write_heading(from->out, name, "counter", "Wall time in a phase and in none of the phases within it.");
    for (size_t i = 0; i < from->count; i++) {
        for (size_t ok = 0; ok < FA_COUNT(ok_labels); ok++) {
            const fa_distributions *phase = &from->totals[i].by_ok[ok];
            if (phase->seen) {
                fprintf(from->out, "%s{phase=\"%s\",%s} %.15g\n", name, from->phases[i].path.text,
                        ok_labels[ok], phase->self / (double)FA_SECOND);
            }
        }
    }
}

static void write_shared_times(const scrape *from)
{
    const char *name = "fedagg_shared_seconds_total";
    write_heading(from->out, name, "counter",
                  "Time of work that requests share, before it is split among them.");
    for (size_t i = 0; i < from->count; i++) {
        for (size_t row = 0; row < FA_MEASUREMENTS; row++) {
            if (fa_row_set_has(from->totals[i].shared_measured, row)) {
                fprintf(from->out, "%s{phase=\"%s\",measurement=\"%s\"} %.15g\n", name,
                        from->phases[i].path.text, fa_measurements[row].name,
                        from->totals[i].shared[row] / (double)FA_SECOND);
            }
        }
    }
}

static void write_sizes(const scrape *from)
{
    const char *name = "fedagg_request_bytes";
    write_heading(from->out, name, "histogram", "Bytes that one request moved.");
    for (size_t i = 0; i < from->count; i++) {
        for (size_t ok = 0; ok < FA_COUNT(ok_labels); ok++) {
            for (fa_bytes_kind kind = 0; kind < FA_BYTES_KINDS; kind++) {
                const fa_histogram *histogram = &from->totals[i].by_ok[ok].bytes[kind];
                if (histogram->count > 0) {
                    char labels[256];
                    snprintf(labels, sizeof labels, "call=\"%s\",kind=\"%s\",%s", from->phases[i].path.text,
                             fa_bytes_kind_name(kind), ok_labels[ok]);
                    fa_histogram_write(histogram, &fa_byte_scale, name, labels, from->out);
                }
            }
        }
    }
}

void fa_exposition_write(const fa_phase_totals *totals, const fa_phase *phases, size_t count, FILE *out)
{
    scrape from = {totals, phases, count, out};
    write_outcomes(&from);
    for (size_t measurement = 0; measurement < FA_MEASUREMENTS; measurement++) {
        write_times(&from, measurement);
    }
    write_self_times(&from);
    write_shared_times(&from);
    write_sizes(&from);
}

void fa_exposition_write_bytes(const _Atomic uint64_t *bytes, FILE *out)
{
    const char *name = "fedagg_bytes_total";
    write_heading(out, name, "counter", "Bytes moved for requests, including those still running.");
    for (fa_bytes_kind kind = 0; kind < FA_BYTES_KINDS; kind++) {
        fprintf(out, "%s{kind=\"%s\"} %" PRIu64 "\n", name, fa_bytes_kind_name(kind), bytes[kind]);
    }
}

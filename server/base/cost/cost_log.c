#include "server/base/cost/cost_log.h"

#include <jansson.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/log.h"
#include "server/base/cost/log_file.h"
#include "server/base/cost/spool.h"

enum {
    WAITING_LINES = 4096,
    LINES_A_WRITE = 64, /* far less than the smallest limit on the file's size */
};

struct fa_cost_log {
    const fa_phases *phases;
    fa_log_file file;
    fa_spool *spool;
    bool failing; /* so that a full disk is one warning */
};

static bool add_times(const fa_cost_log *log, const fa_record *record, size_t measurement, json_t *times)
{
    bool ok = true;
    for (const fa_phase_cost *cost = record->phases; ok && cost < record->phases + record->count; cost++) {
        const char *path = log->phases->all[cost->phase].path.text;
        double seconds =
            json_number_value(json_object_get(times, path)) + fa_seconds(cost->times[measurement]);
        ok = !fa_row_set_has(cost->measured, measurement) ||
             json_object_set_new(times, path, json_real(seconds)) == 0;
    }
    return ok;
}

static bool add_measurement(const fa_cost_log *log, const fa_cost_line *line, size_t measurement,
                            json_t *json)
{
    fa_name key = fa_name_of("%s_seconds", fa_measurements[measurement].name);
    json_t *times = json_object();
    bool ok = add_times(log, &line->during, measurement, times) &&
              add_times(log, &line->after, measurement, times) &&
              (json_object_size(times) == 0 || json_object_set(json, key.text, times) == 0);
    json_decref(times);
    return ok;
}

static bool print_line(const fa_cost_log *log, const fa_cost_line *line, FILE *out)
{
    json_t *json =
        json_pack("{s:s, s:s, s:s, s:s*, s:o*, s:{}}", "time", fa_log_time_of(line->ended).text, "call",
                  line->call, "outcome", line->outcome, "client", *line->client ? line->client : NULL,
                  "round", line->round > 0 ? json_integer((json_int_t)line->round) : NULL, "bytes");
    bool ok = json != NULL;
    for (fa_bytes_kind kind = 0; ok && kind < FA_BYTES_KINDS; kind++) {
        uint64_t bytes = line->during.bytes[kind] + line->after.bytes[kind];
        ok = json_object_set_new(json_object_get(json, "bytes"), fa_bytes_kind_name(kind),
                                 json_integer((json_int_t)bytes)) == 0;
    }
    for (size_t measurement = 0; ok && measurement < FA_MEASUREMENTS; measurement++) {
        ok = add_measurement(log, line, measurement, json);
    }
    ok = ok && json_dumpf(json, out, JSON_COMPACT | JSON_REAL_PRECISION(15)) == 0 && fputc('\n', out) != EOF;
    json_decref(json);
    return ok;
}

static bool append(fa_cost_log *log, const fa_cost_line *lines, size_t count, fa_error *err)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    bool ok = out != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        ok = print_line(log, &lines[i], out);
    }
    ok =
        out && fclose(out) == 0 && ok ? fa_log_file_append(&log->file, text, size, err) : fa_fail_memory(err);
    free(text);
    return ok;
}

/* It never gives up, since a disk that is full may have room later. */
static bool write_lines(void *context, const void *items, size_t count, fa_error *err)
{
    fa_cost_log *log = context;
    const fa_cost_line *lines = items;
    for (size_t done = 0; done < count; done += LINES_A_WRITE) {
        bool written = append(log, lines + done, fa_min(count - done, LINES_A_WRITE), err);
        if (!written && !log->failing) {
            fa_log_limited(FA_LOG_WARNING, "the cost log is losing lines: %s", err->message);
        }
        log->failing = !written;
    }
    return true;
}

fa_cost_log *fa_cost_log_open(const char *path, uint64_t limit, const fa_phases *phases, fa_error *err)
{
    fa_cost_log *log = calloc(1, sizeof *log);
    if (!log) {
        fa_fail_memory(err);
        return NULL;
    }
    log->phases = phases;
    fa_spool_options options = {"cost log", sizeof(fa_cost_line), WAITING_LINES, write_lines, log};
    log->spool = fa_log_file_open(&log->file, path, limit, err) ? fa_spool_start(&options, err) : NULL;
    if (!log->spool) {
        fa_error_prefix(err, "--cost-log");
        fa_cost_log_close(log);
        return NULL;
    }
    return log;
}

void fa_cost_log_close(fa_cost_log *log)
{
    if (log) {
        fa_spool_finish(log->spool);
        fa_log_file_close(&log->file);
        free(log);
    }
}

void fa_cost_log_add(fa_cost_log *log, const fa_cost_line *line)
{
    fa_spool_add(log->spool, line);
}

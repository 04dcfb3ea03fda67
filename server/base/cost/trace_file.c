#include "server/base/cost/trace_file.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "core/fs.h"
#include "core/log.h"

static const char opening[] =
    "[{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":\"fedagg\"}}";
static const char closing[] = "\n]\n";

/* In whole eighths, which are exact in binary and in decimal: no reader's rounding can then make a slice end
 * after its parent. */
static double microseconds(const fa_trace_file *file, uint64_t time)
{
    uint64_t eighths = (fa_max(time, file->origin) - file->origin) / 125;
    return (double)eighths / 8;
}

static bool set_amount(json_t *arguments, const char *name, const char *unit, uint64_t amount)
{
    return json_object_set_new(arguments, fa_name_of("%s_%s", name, unit).text,
                               json_integer((json_int_t)amount)) == 0;
}

static json_t *arguments_of(const fa_trace_event *event)
{
    json_t *arguments = json_pack("{s:s*}", "outcome", event->outcome);
    bool ok = set_amount(arguments, "self", "ns", event->cost.self);
    for (size_t row = 0; ok && row < FA_MEASUREMENTS; row++) {
        if (fa_row_set_has(event->cost.measured, row)) {
            ok = set_amount(arguments, fa_measurements[row].name, "ns", event->cost.times[row]);
        }
    }
    for (fa_bytes_kind kind = 0; ok && kind < FA_BYTES_KINDS; kind++) {
        if (event->bytes[kind] > 0) {
            ok = set_amount(arguments, fa_bytes_kind_name(kind), "bytes", event->bytes[kind]);
        }
    }
    if (!ok) {
        json_decref(arguments);
        return NULL;
    }
    return arguments;
}

static json_t *json_of(const fa_trace_file *file, const fa_trace_event *event)
{
    json_int_t track = event->track;
    if (event->names_track) {
        return json_pack("{s:s, s:i, s:I, s:s, s:{s:s}}", "ph", "M", "pid", 1, "tid", track, "name",
                         "thread_name", "args", "name", event->name);
    }
    double start = microseconds(file, event->started);
    return json_pack("{s:s, s:i, s:I, s:s, s:f, s:f, s:o}", "ph", "X", "pid", 1, "tid", track, "name",
                     event->name, "ts", start, "dur", microseconds(file, event->ended) - start, "args",
                     arguments_of(event));
}

/* The events and a closing bracket, to be written over the old bracket. The caller frees `*text`. */
static bool format(const fa_trace_file *file, const fa_trace_event *events, size_t count, char **text,
                   size_t *size)
{
    FILE *out = open_memstream(text, size);
    if (!out) {
        return false;
    }
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        json_t *json = json_of(file, &events[i]);
        ok = json && fputs(",\n", out) >= 0 && json_dumpf(json, out, JSON_COMPACT) == 0;
        json_decref(json);
    }
    ok = ok && fputs(closing, out) >= 0;
    return fclose(out) == 0 && ok;
}

/* Also after a write that failed halfway. */
static bool close_array(const fa_trace_file *file, fa_error *err)
{
    return fa_fs_truncate(file->fd, file->end, err) &&
           fa_fs_write(file->fd, closing, strlen(closing), file->end, err);
}

static bool write_text(fa_trace_file *file, const char *text, size_t size, fa_error *err)
{
    if (file->end + size > file->max_bytes) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "it has reached its limit of %s",
                       fa_name_bytes(file->max_bytes).text);
    }
    if (!fa_fs_write(file->fd, text, size, file->end, err)) {
        fa_error second;
        close_array(file, &second);
        return false;
    }
    file->end += size - strlen(closing);
    return true;
}

bool fa_trace_file_open(fa_trace_file *file, const char *path, uint64_t max_bytes, fa_error *err)
{
    *file = (fa_trace_file){.end = strlen(opening), .max_bytes = max_bytes, .origin = fa_now()};
    /* Without O_NONBLOCK, a pipe that nobody reads would hang here rather than fail. */
    file->fd = fa_fs_open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK, err);
    if (file->fd < 0) {
        return false;
    }
    if (!fa_fs_write(file->fd, opening, file->end, 0, err) || !close_array(file, err)) {
        return fa_fail_within(err, "%s", path);
    }
    fa_error exposed;
    if (!fa_fs_make_private(path, &exposed)) {
        fa_log(FA_LOG_WARNING, "%s", exposed.message);
    }
    return true;
}

bool fa_trace_file_append(fa_trace_file *file, const fa_trace_event *events, size_t count, fa_error *err)
{
    char *text = NULL;
    size_t size = 0;
    bool ok =
        format(file, events, count, &text, &size) ? write_text(file, text, size, err) : fa_fail_memory(err);
    free(text);
    return ok;
}

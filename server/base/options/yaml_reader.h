/* Reads a YAML file as a stream of libyaml's events, with errors that say what to change. No tree is
 * built and no alias is followed, so the work is bounded by the file's size, and the depth by what the
 * caller accepts. An fa_yaml belongs to the thread that opened it, and an event's text lasts until the
 * next event. */
#pragma once

#include <yaml.h>

#include "fedagg/error.h"

enum {
    FA_MAX_YAML_BYTES = 1 << 20
};

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    size_t line;        /* of that event or of the error, from 1 */
    unsigned char *bytes;
    size_t size;
} fa_yaml;

/* Close it whether or not this succeeds. The file may be a pipe. */
bool fa_yaml_open(fa_yaml *yaml, const char *path, fa_error *err);
void fa_yaml_close(fa_yaml *yaml);

/* Moves to the next event. Errors name neither the file nor the line. */
bool fa_yaml_next(fa_yaml *yaml, fa_error *err);

/* These describe the current event. Its text is NULL unless it is a scalar. */
const char *fa_yaml_text(const fa_yaml *yaml);
bool fa_yaml_is_quoted(const fa_yaml *yaml);
bool fa_yaml_is_null(const fa_yaml *yaml);

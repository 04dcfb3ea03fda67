#include "server/base/options/yaml_reader.h"

#include "core/checked.h"
#include "core/text.h"

#define QUOTE_ADVICE "put a value that starts with * & ! [ { or %, or holds ': ', in 'single quotes'"
#define BACKSLASH_ADVICE "within double quotes a backslash starts an escape, so use 'single quotes' or /"
#define TAB_ADVICE "YAML is indented with spaces, so replace the tab"

/* By a part of libyaml's own words. */
static const struct {
    const char *problem, *advice;
} advice[] = {
    {"escape", BACKSLASH_ADVICE},
    {"hexdecimal", BACKSLASH_ADVICE},
    {"tab character", TAB_ADVICE},
    {"expected ':'", "each line is 'key: value', with a space after the colon"},
    {"mapping values", "check the indentation, and the space after each colon; " QUOTE_ADVICE},
    {"end of stream", "a quote is not closed"},
};

bool fa_yaml_open(fa_yaml *yaml, const char *path, fa_error *err)
{
    *yaml = (fa_yaml){.bytes = malloc(FA_MAX_YAML_BYTES + 1)};
    if (!yaml->bytes || !yaml_parser_initialize(&yaml->parser)) {
        return fa_fail_memory(err);
    }
    FILE *file = fopen(path, "re");
    if (!file) {
        return fa_fail_errno(err, "cannot open %s", path);
    }
    yaml->size = fread(yaml->bytes, 1, FA_MAX_YAML_BYTES + 1, file);
    bool ok = !ferror(file) || fa_fail_errno(err, "cannot read %s", path);
    fclose(file);
    yaml_parser_set_input_string(&yaml->parser, yaml->bytes, yaml->size);
    return ok && (yaml->size <= FA_MAX_YAML_BYTES ||
                  fa_fail(err, FA_INVALID, "%s is over the limit of 1 MiB for a configuration", path));
}

void fa_yaml_close(fa_yaml *yaml)
{
    yaml_event_delete(&yaml->event);
    yaml_parser_delete(&yaml->parser);
    free(yaml->bytes);
}

static size_t line_at(const fa_yaml *yaml, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < fa_min(offset, yaml->size); i++) {
        line += yaml->bytes[i] == '\n';
    }
    return line;
}

static const char *advise(const yaml_parser_t *parser)
{
    for (size_t i = 0; i < FA_COUNT(advice); i++) {
        if (strstr(parser->problem, advice[i].problem)) {
            return advice[i].advice;
        }
    }
    /* The scanner stops at the character that it cannot take, in its own UTF-8 copy of the text. */
    bool at_tab = parser->buffer.pointer < parser->buffer.last && *parser->buffer.pointer == '\t';
    return at_tab ? TAB_ADVICE : "check the indentation, and " QUOTE_ADVICE;
}

static bool explain(fa_yaml *yaml, fa_error *err)
{
    const yaml_parser_t *parser = &yaml->parser;
    if (parser->error == YAML_MEMORY_ERROR || !parser->problem) {
        return fa_fail_memory(err);
    }
    if (parser->error == YAML_READER_ERROR) {
        yaml->line = line_at(yaml, parser->problem_offset);
        return fa_fail(err, FA_INVALID, "%s; save the file as UTF-8 text", parser->problem);
    }
    /* These two come to light only after the line that is at fault. */
    bool late = strstr(parser->problem, "expected ':'") || strstr(parser->problem, "end of stream");
    yaml->line = (late ? parser->context_mark : parser->problem_mark).line + 1;
    return fa_fail(err, FA_INVALID, "%s; %s", parser->problem, advise(parser));
}

/* "runs\new" is good YAML, but is not what was meant. */
static bool check_scalar(const fa_yaml *yaml, fa_error *err)
{
    const char *text = fa_yaml_text(yaml);
    if (yaml->event.data.scalar.tag) {
        return fa_fail(err, FA_INVALID, "tags are not supported; %s", QUOTE_ADVICE);
    }
    if (!fa_yaml_is_quoted(yaml) && strstr(text, "\u00a0")) {
        return fa_fail(err, FA_INVALID, "there is a no-break space here; retype it as a plain one");
    }
    bool escaped = yaml->event.data.scalar.style == YAML_DOUBLE_QUOTED_SCALAR_STYLE;
    if (escaped && (strlen(text) != yaml->event.data.scalar.length || !fa_text_is_plain(text))) {
        return fa_fail(err, FA_INVALID, "this text holds a control character; " BACKSLASH_ADVICE);
    }
    return true;
}

bool fa_yaml_next(fa_yaml *yaml, fa_error *err)
{
    yaml_event_delete(&yaml->event);
    if (!yaml_parser_parse(&yaml->parser, &yaml->event)) {
        return explain(yaml, err);
    }
    yaml->line = yaml->event.start_mark.line + 1;
    if (yaml->event.type == YAML_ALIAS_EVENT) {
        return fa_fail(err, FA_INVALID, "aliases are not supported; %s", QUOTE_ADVICE);
    }
    return yaml->event.type != YAML_SCALAR_EVENT || check_scalar(yaml, err);
}

const char *fa_yaml_text(const fa_yaml *yaml)
{
    return yaml->event.type == YAML_SCALAR_EVENT ? (const char *)yaml->event.data.scalar.value : NULL;
}

bool fa_yaml_is_quoted(const fa_yaml *yaml)
{
    return fa_yaml_text(yaml) && yaml->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
}

bool fa_yaml_is_null(const fa_yaml *yaml)
{
    const char *text = fa_yaml_text(yaml);
    return text && !fa_yaml_is_quoted(yaml) &&
           (!*text || strcmp(text, "~") == 0 || strcmp(text, "null") == 0);
}

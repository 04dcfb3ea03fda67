/* Parses options from tables. A row says all there is to know of an option: how to read it, its range
 * and default, its help, and which field of a settings struct it fills. Every value, a default too,
 * arrives as text through fa_option_set. Flags override FEDAGG_* variables, which override the file
 * that --config names.
 *
 * The caller owns the settings, which borrow their texts. The tables are constant, so any thread may
 * call these functions on settings of its own. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "core/names.h"
#include "core/registry.h"

/* How a value is read, and the type of the field that gets it. */
typedef enum {
    FA_OPTION_SWITCH,   /* bool */
    FA_OPTION_TEXT,     /* const char *, borrowed; never empty */
    FA_OPTION_COUNT,    /* uint64_t */
    FA_OPTION_SIZE,     /* uint64_t, in bytes */
    FA_OPTION_DURATION, /* uint64_t, in nanoseconds */
    FA_OPTION_CHOICE,   /* an enum */
    FA_OPTION_NUMBER,   /* double, which `read` checks */
    FA_OPTION_CUSTOM,   /* whatever `read` makes of it */
} fa_option_type;

/* What a change of one of the daemon's options means for a stored run. */
typedef enum {
    FA_SCOPE_LOCAL,      /* nothing: it concerns this process */
    FA_SCOPE_ADJUSTABLE, /* the run goes on with the new value */
    FA_SCOPE_FIXED,      /* a conflict */
} fa_option_scope;

typedef struct {
    const char *name;
    int value;
} fa_choice;

typedef struct {
    const char *name; /* "memory-budget" */
    fa_option_type type;
    size_t field;            /* its offset in the settings */
    const char *placeholder; /* "FILE"; needed for text and custom values */
    const char *help;
    const char *fallback;     /* the default, as it would be typed; without one, the field is left alone */
    const char *implied;      /* or the default in words, where the command works it out */
    uint64_t min, max;        /* of a count, size or duration; a `max` of 0 is no limit */
    fa_registry choices;      /* of fa_choice */
    const fa_registry *names; /* optional for text, which must then name one of its rows */
    bool (*read)(const char *text, void *field, fa_error *err);
    fa_option_scope scope;
    bool repeats;      /* each use adds to the field; otherwise the last use wins */
    bool variable;     /* FEDAGG_NAME gives it too, even in a command that is not configurable */
    bool command_only; /* it says what this command is to do, so no file gives it, and no variable unasked */
} fa_option;

typedef struct {
    const char *title;   /* "Options" */
    fa_registry options; /* of fa_option */
    size_t base;         /* added to each `field`, for a table that fills a struct within the settings */
} fa_option_group;

enum {
    FA_MAX_OPTION_GROUPS = 16,
    FA_MAX_OPTIONS = 256,
    FA_MAX_REQUIRED = 4
};

/* The file that --config names, and the text that the settings borrow from it and from variables. */
typedef struct {
    const char *path; /* or NULL */
    struct fa_owned_text *owned;
    /* For each option, by its cursor's number less one: the last text that any source gave it, or NULL. */
    const char *given[FA_MAX_OPTIONS];
    /* The file's first KEY=VALUE that fails fa_setting_check, or NULL, and the line that it is on. */
    const char *unclear_setting;
    size_t unclear_line;
} fa_option_file;

void fa_option_file_close(fa_option_file *file);

typedef struct {
    const char *command; /* "push" */
    const char *usage;   /* what follows the command: "FILE --name NAME [options]" */
    const char *about;
    const char *examples; /* whole lines, or NULL */
    const char *operand;  /* "FILE", if the command takes one argument that is not an option */
    size_t operand_field; /* a const char * */
    bool operand_is_optional;
    fa_option_group groups[FA_MAX_OPTION_GROUPS];
    const char *required[FA_MAX_REQUIRED]; /* names of options */
    /* Optional: whether the caller has another source for a required option, and will check it itself. */
    bool (*may_come_later)(const void *settings, const char *option);
    /* Optional: works out implied defaults, and checks the options against each other. */
    bool (*finish)(void *settings, fa_error *err);
    bool standalone; /* `command` is a program of its own, not one of fedagg's */
    /* Every option is also a variable and a key in a file, and each that repeats is an fa_text_list. */
    bool configurable;
    size_t file_field; /* its fa_option_file, whose path is the option "config" */
} fa_syntax;

/* `settings` is the struct that the option's own table describes. Errors do not name the option. */
bool fa_option_set(const fa_option *option, const char *text, void *settings, fa_error *err);

/* Returns the option to its default, or to zero if it has none. A list becomes empty. */
bool fa_option_clear(const fa_option *option, void *settings, fa_error *err);

/* The value of a switch, text, count, choice or number, as it would be typed. */
fa_name fa_option_spell(const fa_option *option, const void *settings);

/* A position among all of a syntax's options. */
typedef struct {
    size_t group, row;
    const fa_option *option;
    size_t base;   /* its group's */
    size_t number; /* from 1 */
} fa_option_cursor;

/* Moves a zeroed cursor to the first option, and from there on. Returns false past the last. */
bool fa_options_next(const fa_syntax *syntax, fa_option_cursor *at);
bool fa_options_find(const fa_syntax *syntax, const char *name, fa_option_cursor *at);
bool fa_options_set_defaults(const fa_syntax *syntax, void *settings, fa_error *err);

bool fa_option_is_required(const fa_syntax *syntax, const fa_option *option);
/* What the option takes, for its help: "SIZE", "f64|f32", or "" for a switch. */
fa_name fa_option_placeholder(const fa_option *option);
/* "1 to 256", "at least 1MiB", "none, momentum, adam", or "" if any value will do. */
fa_name fa_option_range(const fa_option *option);
/* "FEDAGG_STATE_DIR", or "" if no variable gives the option. */
fa_name fa_option_variable(const fa_syntax *syntax, const fa_option *option);

/* How far a mistyped name is from a real one. Part of a name counts as close to it. */
size_t fa_options_distance(const char *typed, const char *name);
/* For suggestions: the name that is nearest to a mistyped one, among all flags or among the keys of a file.
 */
const char *fa_options_nearest_flag(const fa_syntax *syntax, const char *typed);
const char *fa_options_nearest_key(const fa_syntax *syntax, const char *typed);

/* Whether the arguments include -h or --help. */
bool fa_options_want_help(int argc, char **argv);

/* Applies the defaults, the file, the variables and then argv[1...], which the settings borrow from. After
 * success with a configurable syntax, the caller closes its fa_option_file. */
bool fa_options_parse(const fa_syntax *syntax, int argc, char **argv, void *settings, fa_error *err);

/* Logs a warning for each FEDAGG_* variable whose name is one letter away from an option's. */
void fa_options_warn_of_variables(const fa_syntax *syntax);

void fa_options_print_help(const fa_syntax *syntax, FILE *out);

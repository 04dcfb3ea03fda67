/* The run's options are rows of serve's table, less their defaults, which are the daemon's to fill in. They
 * are parsed here to catch a slip early, and travel as they were typed. */

#include <stdlib.h>
#include <string.h>

#include "cli/output.h"
#include "cli/remote.h"
#include "cli/scratch.h"
#include "clients/c/start_run.h"
#include "core/files/hf/files.h"
#include "server/daemon/config/config.h"
#include "server/run/table/catalog.h"

typedef struct {
    const char *name, *model;
    fa_remote_settings remote;
    fa_run_options parsed; /* what serve's rows fill */
} start_settings;

static const fa_option model_option[] = {
    {"model", FA_OPTION_TEXT, offsetof(start_settings, model), "FILE",
     .help =
         "The initial model, on this machine: safetensors, .npz or a Hugging Face folder. Without it, the "
         "first client to call init supplies the model."},
};

static bool check_name(void *settings, fa_error *err)
{
    return fa_check_run_name(((start_settings *)settings)->name, err);
}

static const fa_syntax bare_syntax = {
    .command = "run start",
    .usage = "NAME [--model FILE] [options]",
    .about = "Start a new run in a daemon whose previous run has ended. The daemon keeps its ports and "
             "credentials. The options are those of `fedagg serve`; any that you leave out come from the "
             "daemon's configuration.",
    .examples = "  fedagg run start adam --model init.safetensors --rounds 20 --optimizer adam\n"
                "  fedagg run start small-steps --rounds 20 --set lr=0.001\n",
    .operand = "NAME",
    .operand_field = offsetof(start_settings, name),
    .groups = {{"The model", FA_REGISTRY("option", model_option)}},
    .finish = check_name,
};

static fa_syntax make_syntax(const fa_syntax *serve, fa_option rows[FA_MAX_OPTIONS])
{
    fa_syntax syntax = bare_syntax;
    fa_option_group *group = syntax.groups;
    for (fa_option_cursor at = {0}; fa_options_next(serve, &at);) {
        if (!fa_is_run_option(at.option)) {
            continue;
        }
        const char *title = serve->groups[at.group].title;
        if (group->title != title) {
            *++group =
                (fa_option_group){title, {"option", rows, 0, sizeof *rows}, offsetof(start_settings, parsed)};
        }
        *rows = *at.option;
        rows->fallback = NULL;
        rows->implied = rows->names ? "the daemon's" : NULL;
        rows++;
        group->options.count++;
    }
    *++group = (fa_option_group)FA_REMOTE_GROUP(start_settings);
    return syntax;
}

/* The arguments have been parsed, so they are known to be well formed. */
static bool collect_options(const fa_syntax *syntax, char **argv, Fedagg__V1__RunOrder *command,
                            fa_error *err)
{
    for (char **next = argv + 1; *next && strcmp(*next, "--") != 0; next++) {
        if (strncmp(*next, "--", 2) != 0) {
            continue;
        }
        const char *equals = strchr(*next, '=');
        fa_name name = fa_name_of("%.*s", (int)strcspn(*next + 2, "="), *next + 2);
        fa_option_cursor at;
        if (!fa_options_find(syntax, name.text, &at)) {
            continue;
        }
        const char *value = equals ? equals + 1 : at.option->type == FA_OPTION_SWITCH ? "true" : *++next;
        if (fa_is_run_option(at.option)) {
            if (asprintf(&command->options[command->n_options], "%s=%s", name.text, value) < 0) {
                return fa_fail_memory(err);
            }
            command->n_options++;
        }
    }
    return true;
}

static bool report(const start_settings *settings, const fa_run_id *run, fa_error *err)
{
    fa_name id = fa_output_plain(run->text);
    if (settings->remote.json) {
        return fa_output_json(
            fa_json_line(json_pack("{s:s, s:s}", "name", settings->name, "run_id", id.text), err));
    }
    printf("Started run %s (%s)%s\n", settings->name, id.text,
           settings->model ? "" : "; it waits for a client to supply the model");
    return true;
}

static bool start(const start_settings *settings, Fedagg__V1__RunOrder *command, fa_error *err)
{
    const char *path = settings->model;
    fa_scratch_enable();
    fa_model *model = path ? fa_model_load_with_files(path, err) : NULL;
    if (path && !model) {
        return false;
    }
    command->name = (char *)settings->name;
    fa_digest random = fa_digest_random();
    memcpy(&command->order_id, random.bytes, sizeof command->order_id);
    fa_remote remote;
    fa_run_id run;
    bool ok = fa_remote_open(&remote, &settings->remote, NULL, err) &&
              fa_admin_start_run(remote.client, command, model, &run, err);
    fa_remote_close(&remote);
    fa_model_free(model);
    return ok && report(settings, &run, err);
}

static bool send_command(const fa_syntax *syntax, const start_settings *settings, int argc, char **argv,
                         fa_error *err)
{
    Fedagg__V1__RunOrder command = FEDAGG__V1__RUN_ORDER__INIT;
    command.options = calloc((size_t)argc, sizeof *command.options);
    bool ok = (command.options || fa_fail_memory(err)) && collect_options(syntax, argv, &command, err) &&
              start(settings, &command, err);
    for (size_t i = 0; i < command.n_options; i++) {
        free(command.options[i]);
    }
    free(command.options);
    return ok;
}

int fa_command_run_start(int argc, char **argv)
{
    fa_option rows[FA_MAX_OPTIONS];
    fa_syntax syntax = make_syntax(&fa_serve_syntax, rows);
    start_settings settings = {0};
    int status;
    if (fa_command_parse(&syntax, argc, argv, &settings, &status)) {
        fa_error err;
        status = send_command(&syntax, &settings, argc, argv, &err) ? FA_EXIT_DONE : fa_command_fail(&err);
    }
    return status;
}

#include <inttypes.h>
#include <jansson.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/remote.h"
#include "core/fs.h"
#include "core/text.h"
#include "server/config/units.h"

typedef struct {
    const char *file;
    uint64_t version;
    fa_remote_settings remote;
} pull_settings;

static bool read_version(const char *text, void *field, fa_error *err)
{
    *(uint64_t *)field = FA_NEWEST;
    return strcmp(text, "latest") == 0 || fa_parse_count(text, field, err);
}

// clang-format off
static const fa_option options[] = {
    {"version", FA_OPTION_CUSTOM, offsetof(pull_settings, version), "V|latest", .read = read_version,
     .fallback = "latest",
     .help = "The version to fetch, where 0 is the initial model. One that is still to come is waited for."},
};
// clang-format on

static const fa_syntax syntax = {
    .command = "pull",
    .usage = "FILE [options]",
    .about =
        "Fetch a version of the model, and save it as safetensors. FILE appears whole or not at all. Its "
        "metadata records the run and the version, from which `fedagg push` knows the round.",
    .examples = "  fedagg pull model.safetensors --server host:7070\n"
                "  fedagg pull final.safetensors --version 20\n",
    .operand = "FILE",
    .operand_field = offsetof(pull_settings, file),
    .groups = {{"The model", FA_REGISTRY("option", options)}, FA_REMOTE_GROUP(pull_settings)},
};

/* Finds out before a long wait whether the file can be saved. Saving replaces a name, so a link is followed
 * to the file that it means, and anything but a file, such as /dev/null, is left alone. */
static bool find_destination(const char *file, fa_path *destination, fa_error *err)
{
    struct stat status;
    if (strcmp(file, "-") == 0 || (stat(file, &status) == 0 && !S_ISREG(status.st_mode))) {
        return fa_fail(err, FA_INVALID, "cannot save to %s: name a regular file, such as model.safetensors",
                       file);
    }
    if (!realpath(file, destination->text)) {
        *destination = fa_path_of("%s", file);
    }
    fa_path copy = *destination;
    return access(dirname(copy.text), W_OK | X_OK) == 0 || fa_fail_errno(err, "cannot create %s", file);
}

static void announce_wait(fa_remote *remote, uint64_t version)
{
    fa_error ignored; /* the pull itself will meet the same trouble */
    const fa_status *status = fa_client_status(remote->client, &ignored);
    if (status && version > status->version && (status->rounds == 0 || version <= status->rounds)) {
        fprintf(stderr, "Waiting for version %" PRIu64 "; the newest is %" PRIu64 ".\n", version,
                status->version);
    }
}

static fa_model *fetch(const pull_settings *settings, fa_error *err)
{
    fa_remote remote;
    if (!fa_remote_open(&remote, &settings->remote, NULL, err)) {
        return NULL;
    }
    if (settings->version != FA_NEWEST && isatty(STDERR_FILENO)) {
        announce_wait(&remote, settings->version);
    }
    fa_model *model = fa_client_pull(remote.client, settings->version, err);
    fa_remote_close(&remote);
    return model;
}

/* Ctrl-C waits until the file is in place, so that it leaves no draft behind. */
static bool save(const fa_model *model, const char *path, fa_error *err)
{
    sigset_t stops;
    sigset_t before;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigprocmask(SIG_BLOCK, &stops, &before);
    bool ok = fa_model_save(model, path, err);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return ok;
}

static bool print_result(const pull_settings *settings, const fa_model *model, fa_error *err)
{
    fa_path file = fa_path_of("%s", settings->file);
    fa_text_scrub(file.text);
    fa_name run = fa_output_plain(fa_model_get_metadata(model, FA_META_RUN));
    uint64_t version;
    if (!fa_parse_count(fa_model_get_metadata(model, FA_META_VERSION), &version, err)) {
        return false;
    }
    size_t tensors = fa_model_count(model);
    if (!settings->remote.json) {
        printf("Saved version %" PRIu64 " of run %s as %s: %zu tensor%s, %s\n", version, run.text, file.text,
               tensors, tensors == 1 ? "" : "s", fa_name_bytes(fa_model_bytes(model)).text);
        return true;
    }
    json_t *result = json_pack("{s:s, s:s, s:I, s:I, s:I}", "file", file.text, "run_id", run.text, "version",
                               (json_int_t)version, "tensors", (json_int_t)tensors, "model_bytes",
                               (json_int_t)fa_model_bytes(model));
    bool ok = fa_output_json(json_dumps(result, JSON_COMPACT)) || fa_fail_memory(err);
    json_decref(result);
    return ok;
}

int fa_command_pull(int argc, char **argv)
{
    pull_settings settings = {0};
    int status;
    if (!fa_command_parse(&syntax, argc, argv, &settings, &status)) {
        return status;
    }
    fa_error err;
    fa_path destination;
    fa_model *model = find_destination(settings.file, &destination, &err) ? fetch(&settings, &err) : NULL;
    bool ok = model && save(model, destination.text, &err) && print_result(&settings, model, &err);
    fa_model_free(model);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/destination.h"
#include "cli/output.h"
#include "cli/pulled_file.h"
#include "cli/pulled_folder.h"
#include "cli/remote.h"
#include "cli/scratch.h"
#include "clients/c/pull.h"
#include "core/checked.h"
#include "core/text.h"
#include "server/base/options/units.h"

typedef struct {
    const char **names; /* with room for every argument */
    size_t count;
} tensor_names;

typedef struct {
    bool given;
    uint64_t number;
} wanted_version;

typedef enum {
    FORMAT_SAFETENSORS,
    FORMAT_HF
} saved_format;

static const fa_choice formats[] = {{"safetensors", FORMAT_SAFETENSORS}, {"hf", FORMAT_HF}};

#define DEFAULT_SHARD_SIZE UINT64_C(5000000000)

typedef struct {
    const char *file, *since;
    saved_format format;
    uint64_t max_shard_size; /* 0 if it is not given */
    wanted_version version;
    bool best;
    tensor_names tensors;
    fa_remote_settings remote;
} pull_settings;

typedef struct {
    fa_sink *sink;
    fa_model *model;         /* its description only */
    uint64_t fetched;        /* bytes */
    uint64_t tensors, bytes; /* that are saved */
} pulled;

static bool read_version(const char *text, void *field, fa_error *err)
{
    wanted_version *version = field;
    *version = (wanted_version){true, FA_NEWEST};
    return strcmp(text, "latest") == 0 || fa_parse_count(text, &version->number, err);
}

static bool read_tensor(const char *text, void *field, fa_error *err)
{
    tensor_names *list = field;
    list->names[list->count++] = text;
    return (*text && fa_text_is_plain(text)) ||
           fa_fail(err, FA_INVALID, "expected a tensor's name, got '%.80s'", text);
}

#define FIELD(member) offsetof(pull_settings, member)

// clang-format off
static const fa_option options[] = {
    {"version", FA_OPTION_CUSTOM, FIELD(version), "V|latest", .read = read_version, .implied = "latest",
     .help = "The version to fetch, where 0 is the initial model. If it is not published yet, wait for it."},
    {"best", FA_OPTION_SWITCH, FIELD(best), .help = "Fetch the best version so far, as chosen by `fedagg serve --keep-best`."},
    {"tensor", FA_OPTION_CUSTOM, FIELD(tensors), "NAME", .read = read_tensor, .repeats = true,
     .help = "Fetch only the tensors named."},
    {"since", FA_OPTION_TEXT, FIELD(since), "OLD",
     .help = "A file that was pulled earlier, which may be FILE itself. Fetch only the tensors that have "
             "changed, and copy the rest from it. If the run offers deltas, the default is FILE."},
    {"format", FA_OPTION_CHOICE, FIELD(format), .choices = FA_REGISTRY("format", formats), .fallback = "safetensors",
     .help = "With hf, FILE is a Hugging Face folder, which gets the weights and the run's configuration and "
             "tokenizer files."},
    {"max-shard-size", FA_OPTION_SIZE, FIELD(max_shard_size), .min = 1, .implied = "5GB",
     .help = "With --format hf, split a larger model into shards of about this size."},
};
// clang-format on

static bool check_extension(const char *file, fa_error *err)
{
    static const char *const others[] = {".npy", ".npz", ".pt", ".pth"};
    const char *extension = strrchr(file, '.');
    for (size_t i = 0; extension && i < FA_COUNT(others); i++) {
        if (strcasecmp(extension, others[i]) == 0) {
            return fa_fail(
                err, FA_INVALID,
                "a model is saved as safetensors, not as %s; give a name such as model.safetensors",
                others[i]);
        }
    }
    return true;
}

static bool check_options(void *context, fa_error *err)
{
    const pull_settings *settings = context;
    if (settings->format == FORMAT_HF && (settings->since || settings->tensors.count > 0)) {
        return fa_fail(err, FA_INVALID,
                       "--format hf fetches the whole model, so it takes no --since or --tensor");
    }
    if (settings->format != FORMAT_HF && settings->max_shard_size > 0) {
        return fa_fail(err, FA_INVALID, "--max-shard-size needs --format hf");
    }
    if (settings->format != FORMAT_HF && !check_extension(settings->file, err)) {
        return false;
    }
    if (settings->best && settings->version.given) {
        return fa_fail(err, FA_INVALID, "--best and --version cannot be combined; choose one");
    }
    return !(settings->since && settings->tensors.count > 0) ||
           fa_fail(err, FA_INVALID,
                   "--since and --tensor cannot be combined, since the first gives a whole model");
}

static const fa_syntax syntax = {
    .command = "pull",
    .usage = "FILE [options]",
    .about =
        "Fetch a version of the model, and save it as safetensors. FILE is written atomically. Its metadata "
        "records the run and the version, which `fedagg push` uses to choose the round.",
    .examples = "  fedagg pull model.safetensors --server host:7070\n"
                "  fedagg pull final.safetensors --version 20\n"
                "  fedagg pull model.safetensors --since model.safetensors\n"
                "  fedagg pull head.safetensors --best --tensor fc.weight --tensor fc.bias\n"
                "  fedagg pull tuned-model --format hf\n",
    .operand = "FILE",
    .operand_field = FIELD(file),
    .groups = {{"The model", FA_REGISTRY("option", options)}, FA_REMOTE_GROUP(pull_settings)},
    .finish = check_options,
};

static void announce_wait(fa_client *client, uint64_t version)
{
    fa_error ignored; /* the pull itself will meet the same trouble */
    const fa_status *status = fa_client_status(client, &ignored);
    if (!status) {
        return;
    }
    if (strcmp(status->state, "empty") == 0) {
        fputs("Waiting for a client to supply the model.\n", stderr);
    } else if (version != FA_NEWEST && version > status->version &&
               (status->rounds == 0 || version <= status->rounds)) {
        fprintf(stderr, "Waiting for version %" PRIu64 "; the newest is %" PRIu64 ".\n", version,
                status->version);
    }
}

static bool find_best(fa_client *client, uint64_t *version, fa_error *err)
{
    const fa_status *status = fa_client_status(client, err);
    if (!status) {
        return false;
    }
    *version = status->best_version;
    return status->has_best_version ||
           fa_fail(
               err, FA_NOT_FOUND,
               "there is no best version: that takes `serve --keep-best`, and an evaluation with its metric");
}

static bool fetch(fa_client *client, const pull_settings *settings, const fa_model *held, pulled *result,
                  fa_error *err)
{
    uint64_t version = settings->version.number;
    if (settings->best && !find_best(client, &version, err)) {
        return false;
    }
    if (isatty(STDERR_FILENO)) {
        announce_wait(client, version);
    }
    fa_pull_request request = {version, settings->tensors.names, settings->tensors.count, held, result->sink};
    request.only_for_deltas = !settings->since;
    request.with_tokenizer = settings->tensors.count == 0;
    result->model = fa_client_pull_as(client, &request, &result->fetched, err);
    return result->model != NULL;
}

/* The file that is about to be replaced, if it is an earlier pull, and so may be the base of deltas. */
static fa_model *load_replaced(const pull_settings *settings)
{
    struct stat status;
    fa_error ignored;
    bool may_serve =
        settings->tensors.count == 0 && stat(settings->file, &status) == 0 && S_ISREG(status.st_mode);
    fa_model *model = may_serve ? fa_model_load(settings->file, &ignored) : NULL;
    if (model && !fa_model_get_metadata(model, FA_META_RUN)) {
        fa_model_free(model);
        return NULL;
    }
    return model;
}

/* A loop may say `pull FILE --since FILE` from its first turn, when there is no such file yet. */
static bool load_held(const pull_settings *settings, fa_model **held, fa_error *err)
{
    if (!settings->since) {
        *held = load_replaced(settings);
        return true;
    }
    if (strcmp(settings->since, settings->file) == 0 && access(settings->file, F_OK) != 0) {
        return true;
    }
    *held = fa_model_load(settings->since, err);
    return *held || fa_fail_within(err, "--since");
}

static bool connect_and_fetch(const pull_settings *settings, pulled *result, fa_error *err)
{
    fa_model *held = NULL;
    fa_remote remote = {0};
    bool ok = load_held(settings, &held, err) && fa_remote_open(&remote, &settings->remote, NULL, err) &&
              fetch(remote.client, settings, held, result, err);
    fa_remote_close(&remote);
    fa_model_free(held);
    return ok;
}

static void mention_withheld(const pull_settings *settings, const fa_model *model)
{
    const char *text = fa_model_get_metadata(model, FA_META_ROLES);
    json_t *record = text && settings->tensors.count == 0 ? json_loads(text, 0, NULL) : NULL;
    const json_t *withheld = json_object_get(record, "withheld");
    const char *first = json_string_value(json_array_get(withheld, 0));
    if (first) {
        fprintf(stderr,
                "The file has no local tensors, such as '%s', since only the sites have their values.\n",
                fa_output_plain(first).text);
    }
    json_decref(record);
}

static bool print_result(const pull_settings *settings, const pulled *got, fa_error *err)
{
    const fa_model *model = got->model;
    fa_path file = fa_path_of("%s", settings->file);
    fa_text_scrub(file.text);
    fa_name run = fa_output_plain(fa_model_get_metadata(model, FA_META_RUN));
    uint64_t version;
    if (!fa_parse_count(fa_model_get_metadata(model, FA_META_VERSION), &version, err)) {
        return false;
    }
    mention_withheld(settings, model);
    size_t tensors = got->tensors;
    if (!settings->remote.json) {
        printf("Saved version %" PRIu64 " of run %s as %s: %zu tensor%s, %s", version, run.text, file.text,
               tensors, tensors == 1 ? "" : "s", fa_name_bytes(got->bytes).text);
        if (settings->since || got->fetched != got->bytes) {
            printf(" (%s fetched)", fa_name_bytes(got->fetched).text);
        }
        putchar('\n');
        return true;
    }
    json_t *result = json_pack("{s:s, s:s, s:I, s:I, s:I, s:I}", "file", file.text, "run_id", run.text,
                               "version", (json_int_t)version, "tensors", (json_int_t)tensors, "model_bytes",
                               (json_int_t)got->bytes, "fetched_bytes", (json_int_t)got->fetched);
    return fa_output_value(result, JSON_COMPACT, err);
}

static bool pull_file(const pull_settings *settings, pulled *got, fa_error *err)
{
    fa_path destination = {0};
    fa_pulled_file file;
    fa_pulled_file_init(&file, &destination);
    got->sink = &file.sink;
    bool ok = fa_destination_find(settings->file, &destination, err) && connect_and_fetch(settings, got, err);
    got->sink = NULL;
    got->tensors = ok ? fa_model_count(got->model) : 0;
    got->bytes = ok ? fa_model_bytes(got->model) : 0;
    return fa_pulled_file_end(&file, ok, err);
}

static bool pull_folder(const pull_settings *settings, pulled *got, fa_error *err)
{
    fa_pulled_folder folder;
    fa_pulled_folder_init(&folder, settings->file,
                          settings->max_shard_size ? settings->max_shard_size : DEFAULT_SHARD_SIZE);
    got->sink = &folder.sink;
    bool ok = fa_pulled_folder_check(settings->file, err) && connect_and_fetch(settings, got, err);
    got->sink = NULL;
    got->tensors = folder.tensors;
    got->bytes = folder.bytes;
    return fa_pulled_folder_end(&folder, ok ? got->model : NULL, err);
}

static int pull(const pull_settings *settings)
{
    fa_error err;
    pulled got = {0};
    fa_scratch_enable();
    bool ok = (settings->format == FORMAT_HF ? pull_folder : pull_file)(settings, &got, &err) &&
              print_result(settings, &got, &err);
    fa_model_free(got.model);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

int fa_command_pull(int argc, char **argv)
{
    pull_settings settings = {.version.number = FA_NEWEST,
                              .tensors.names = calloc((size_t)argc, sizeof(char *))};
    int status;
    if (!settings.tensors.names) {
        fa_error err;
        fa_fail_memory(&err);
        status = fa_command_fail(&err);
    } else if (fa_command_parse(&syntax, argc, argv, &settings, &status)) {
        status = pull(&settings);
    }
    free(settings.tensors.names);
    return status;
}

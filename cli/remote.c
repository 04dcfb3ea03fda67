/* A server that never answered is most likely a wrong address, which the user should hear of at once. One
 * that answered and then went away is most likely restarting, and worth a long wait. So a first, impatient
 * client only finds out whether anything is there. */
#include "cli/remote.h"

#include <string.h>

#include "core/clock.h"
#include "rpc/address.h"
#include "rpc/call.h"

#define FIRST_PATIENCE (3 * FA_SECOND)
#define LATER_PATIENCE (120 * FA_SECOND)
#define FIELD(member) offsetof(fa_remote_settings, member)

static bool read_address(const char *text, void *field, fa_error *err)
{
    *(const char **)field = text;
    return fa_address_check(text, err);
}

// clang-format off
const fa_option fa_remote_options[] = {
    {"server", FA_OPTION_CUSTOM, FIELD(server), "HOST:PORT", .fallback = "127.0.0.1:7070", .read = read_address,
     .variable = true, .help = "The server's gRPC address."},
    {"patience", FA_OPTION_DURATION, FIELD(patience), .min = FA_MILLISECOND, .max = FA_SECOND * 3600 * 24 * 365,
     .implied = "3s until it first answers, then 2m",
     .variable = true, .help = "How long to keep trying while the server is unreachable or busy."},
    {"token-file", FA_OPTION_TEXT, FIELD(token_file), "FILE", .variable = true,
     .help = "The state directory's admin.token, without which a private run hides its clients' figures."},
    {"json", FA_OPTION_SWITCH, FIELD(json), .help = "Print the result as one line of JSON."},
};
// clang-format on

static void show_progress(void *context, uint64_t done, uint64_t total)
{
    fa_remote *remote = context;
    fa_progress_update(&remote->progress, done, total);
}

static void show_notice(void *context, const char *text)
{
    fa_remote *remote = context;
    fa_error notice; /* whose message is scrubbed */
    fa_error_set(&notice, FA_UNAVAILABLE, "%s", text);
    if (strcmp(notice.message, remote->last_notice.message) != 0) {
        fa_progress_clear(&remote->progress);
        fprintf(stderr, "fedagg: %s\n", notice.message);
        remote->last_notice = notice;
    }
}

static bool reach(fa_client_options options, uint64_t patience, fa_error *err)
{
    options.patience = fa_seconds(patience > 0 ? patience : FIRST_PATIENCE);
    if (patience <= FIRST_PATIENCE) {
        options.on_notice = NULL; /* the error will say the same in a moment */
    }
    fa_client *client = fa_client_open(&options, err);
    bool ok = client && fa_client_status(client, err);
    fa_client_close(client);
    if (!ok && (err->code == FA_UNAVAILABLE || err->code == FA_TIMEOUT)) {
        fa_error_set(err, err->code,
                     "%s. Check that `fedagg serve` is running, and that --server is its --listen address; "
                     "--patience 5m keeps trying for longer",
                     err->message);
    }
    return ok;
}

typedef struct {
    char text[FA_RPC_MAX_BEARER + 2]; /* room for one too many, which the client refuses */
} token;

/* The file may be a pipe. */
static bool read_token(const char *path, token *found, fa_error *err)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        return fa_fail_errno(err, "--token-file: cannot open %s", path);
    }
    bool has_line = fgets(found->text, sizeof found->text, file) != NULL;
    fclose(file);
    found->text[has_line ? strcspn(found->text, "\r\n") : 0] = '\0';
    return *found->text || fa_fail(err, FA_INVALID, "--token-file: %s holds no token", path);
}

bool fa_remote_open(fa_remote *remote, const fa_remote_settings *settings, const char *name, fa_error *err)
{
    *remote = (fa_remote){.progress = fa_progress_make()};
    token bearer = {0};
    if (settings->token_file && !read_token(settings->token_file, &bearer, err)) {
        return false;
    }
    fa_client_options options = {
        .server = settings->server,
        .name = name,
        .patience = fa_seconds(settings->patience > 0 ? settings->patience : LATER_PATIENCE),
        .on_progress = show_progress,
        .on_notice = show_notice,
        .context = remote,
        .token = bearer.text,
    };
    remote->client = reach(options, settings->patience, err) ? fa_client_open(&options, err) : NULL;
    return remote->client != NULL;
}

void fa_remote_close(fa_remote *remote)
{
    fa_progress_clear(&remote->progress);
    fa_client_close(remote->client);
}

/* A server that never answered is most likely a wrong address, which the user should hear of at once. One
 * that answered and then went away is most likely restarting, and worth a long wait. So a first, impatient
 * call only finds out whether anything is there. */
#include "cli/remote.h"

#include <string.h>
#include <unistd.h>

#include "clients/c/client.h"
#include "clients/c/credentials.h"
#include "core/clock.h"
#include "rpc/address.h"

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
    {"credentials", FA_OPTION_TEXT, FIELD(credentials), "FILE", .variable = true,
     .help = "The credentials file from `fedagg enroll`, which holds the server's address and your "
             "identity."},
    {"server", FA_OPTION_CUSTOM, FIELD(server), "HOST:PORT", .read = read_address, .variable = true,
     .implied = "the address in the credentials, or else 127.0.0.1:7070", .help = "The server's gRPC address."},
    {"patience", FA_OPTION_DURATION, FIELD(patience), .min = FA_MILLISECOND, .max = FA_SECOND * 3600 * 24 * 365,
     .implied = "3s until it first answers, then 2m",
     .variable = true, .help = "How long to keep trying while the server is unreachable or busy."},
    {"tls", FA_OPTION_SWITCH, FIELD(tls), .help = "Without credentials: use TLS, and trust the system's CAs."},
    {"ca-file", FA_OPTION_TEXT, FIELD(ca_file), "FILE", .variable = true,
     .help = "Use TLS, and trust these CAs in addition to those in the credentials file (or the system's "
             "CAs, if there is no such file)."},
    {"cert-file", FA_OPTION_TEXT, FIELD(cert_file), "FILE",
     .help = "Without credentials: use TLS, and present this certificate."},
    {"key-file", FA_OPTION_TEXT, FIELD(key_file), "FILE", 
     .help = "Your private key: the one from `fedagg keygen`, or that of --cert-file."},
    {"token-file", FA_OPTION_TEXT, FIELD(token_file), "FILE", .variable = true,
     .help = "Without credentials: an enrolled token, or the state directory's admin.token."},
    {"insecure", FA_OPTION_SWITCH, FIELD(insecure),
     .help = "Allow sending an enrolled token to another machine without TLS."},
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

static bool reach(fa_client *client, uint64_t patience, fa_error *err)
{
    /* With little patience, the error will say in a moment what a notice would. */
    client->options.on_notice = patience > FIRST_PATIENCE ? show_notice : NULL;
    client->patience = patience > 0 ? patience : FIRST_PATIENCE;
    bool ok = fa_client_status(client, err) != NULL;
    client->options.on_notice = show_notice;
    client->patience = patience > 0 ? patience : LATER_PATIENCE;
    if (!ok && (err->code == FA_UNAVAILABLE || err->code == FA_TIMEOUT)) {
        fa_error_set(err, err->code,
                     "%s. Check that `fedagg serve` is running, and that --server is its --listen address; "
                     "--patience 5m keeps trying for longer",
                     err->message);
    }
    return ok;
}

static char *read_token(const char *path, fa_error *err)
{
    char *token = fa_private_text_read(path, err);
    if (token) {
        token[strcspn(token, "\r\n")] = '\0';
    }
    if (token && *token) {
        return token;
    }
    if (token) {
        fa_error_set(err, FA_INVALID, "%s holds no token", path);
    }
    fa_error_prefix(err, "--token-file");
    fa_private_text_free(token);
    return NULL;
}

bool fa_remote_open(fa_remote *remote, const fa_remote_settings *settings, const char *name, fa_error *err)
{
    *remote = (fa_remote){.progress.enabled = fa_can_redraw(STDERR_FILENO)};
    char *token = settings->token_file ? read_token(settings->token_file, err) : NULL;
    if (settings->token_file && !token) {
        return false;
    }
    fa_client_options options = {
        .server = settings->server,
        .name = name,
        .patience = fa_seconds(settings->patience > 0 ? settings->patience : LATER_PATIENCE),
        .on_progress = show_progress,
        .context = remote,
        .token = token,
        .credentials = settings->credentials,
        .ca_file = settings->ca_file,
        .cert_file = settings->cert_file,
        .key_file = settings->key_file,
        .tls = settings->tls,
        .insecure = settings->insecure,
    };
    fa_site_limits_apply(&settings->limits, &options);
    remote->client = fa_client_open(&options, err);
    fa_private_text_free(token);
    if (remote->client && !reach(remote->client, settings->patience, err)) {
        fa_client_close(remote->client);
        remote->client = NULL;
    }
    return remote->client != NULL;
}

void fa_remote_close(fa_remote *remote)
{
    fa_progress_clear(&remote->progress);
    fa_client_close(remote->client);
}

int fa_remote_command(const fa_syntax *syntax, int argc, char **argv, void *settings, fa_remote_action *act)
{
    int status;
    if (!fa_command_parse(syntax, argc, argv, settings, &status)) {
        return status;
    }
    fa_error err;
    fa_remote remote;
    bool ok = fa_remote_open(&remote, settings, NULL, &err) && act(remote.client, settings, &err);
    fa_remote_close(&remote);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

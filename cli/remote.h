/* The options and the connection that are shared by the commands that call a server. An fa_remote owns its
 * client, and shows progress and notices while the client works. Only the main thread uses it. */
#pragma once

#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/site_limits.h"
#include "fedagg/client.h"

typedef struct {
    const char *credentials, *server; /* NULL if they were not given, like the next four */
    const char *ca_file, *cert_file, *key_file, *token_file;
    bool tls, insecure;
    uint64_t patience; /* 0 if it was not given */
    bool json;
    fa_site_limit_settings limits; /* only `push` has these options */
} fa_remote_settings;

extern const fa_option fa_remote_options[10];

/* The group of those options, for settings of this `type` with an fa_remote_settings called `remote`. */
#define FA_REMOTE_GROUP(type)                                                                                \
    {                                                                                                        \
        "Options", FA_REGISTRY("option", fa_remote_options), offsetof(type, remote)                          \
    }

/* It must stay where it is while it is open. */
typedef struct {
    fa_client *client;
    fa_progress progress;
    fa_error last_notice; /* so that a long outage is one line, not one for each attempt */
} fa_remote;

/* Opens a client, which needs no `name` unless it is to push, once the server has answered. */
bool fa_remote_open(fa_remote *remote, const fa_remote_settings *settings, const char *name, fa_error *err);
void fa_remote_close(fa_remote *remote);

typedef bool fa_remote_action(fa_client *client, void *settings, fa_error *err);

/* Runs a whole command: parses its options, connects, calls `act`, and returns the exit status. The first
 * member of `settings` must be its fa_remote_settings. */
int fa_remote_command(const fa_syntax *syntax, int argc, char **argv, void *settings, fa_remote_action *act);

/* fedagg keygen: makes a site's key at the site, so that the operator never has it. */
#include <stdio.h>

#include "cli/commands.h"
#include "server/api/access/identity.h"
#include "server/daemon/authority/request.h"

typedef struct {
    const char *name;
} settings;

static bool finish(void *context, fa_error *err)
{
    return fa_check_client_name(((settings *)context)->name, err);
}

static const fa_syntax syntax = {
    .command = "keygen",
    .usage = "NAME",
    .about = "At a site: make its private key, NAME.key, and a request to be enrolled, NAME.request. The "
             "operator gives the request to `fedagg enroll --request`, and never sees the key.",
    .examples = "  fedagg keygen site-a\n",
    .operand = "NAME",
    .operand_field = offsetof(settings, name),
    .groups = {{"Options"}},
    .finish = finish,
};

int fa_command_keygen(int argc, char **argv)
{
    settings given = {0};
    int status;
    if (!fa_command_parse(&syntax, argc, argv, &given, &status)) {
        return status;
    }
    fa_name stem = fa_identity_stem(given.name);
    fa_path key = fa_path_of("%s" FA_KEY_SUFFIX, stem.text);
    fa_path request = fa_path_of("%s" FA_REQUEST_SUFFIX, stem.text);
    fa_error err;
    if (!fa_key_request_create(given.name, key.text, request.text, &err)) {
        return fa_command_fail(&err);
    }
    printf("%s is this site's private key. Never send it to anyone.\n"
           "%s has no secret in it. Send it to the operator.\n",
           key.text, request.text);
    return FA_EXIT_DONE;
}

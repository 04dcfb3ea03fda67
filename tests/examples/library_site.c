/* For tests/operate/test_connecting.py. It takes options as NAME=VALUE. Each round, it pulls the model, as
 * often as `pulls` says, and pushes it back, until it has pushed `rounds` times. */
#include <fedagg/client.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *option(char **arguments, const char *name)
{
    size_t length = strlen(name);
    for (; *arguments; arguments++) {
        if (strncmp(*arguments, name, length) == 0 && (*arguments)[length] == '=') {
            return *arguments + length + 1;
        }
    }
    return NULL;
}

static double number(char **arguments, const char *name)
{
    const char *text = option(arguments, name);
    return text ? strtod(text, NULL) : 0;
}

static bool take_round(fa_client *client, int pulls, fa_error *err)
{
    const fa_task *task = fa_client_next_task(client, err);
    fa_model *model = task ? fa_client_pull(client, task->version, err) : NULL;
    for (; model && pulls > 1; pulls--) {
        fa_model_free(model);
        model = fa_client_pull(client, task->version, err);
    }
    if (!model) {
        return false;
    }
    fa_update update = {
        .tensors = fa_model_tensors(model),
        .tensor_count = fa_model_count(model),
        .weight = 1,
        .round = task->round,
    };
    bool counted = fa_client_push(client, &update, err) != NULL;
    fa_model_free(model);
    return counted;
}

int main(int argc, char **argv)
{
    (void)argc;
    fa_client_options options = {
        .server = option(argv, "server"),
        .name = option(argv, "name"),
        .patience = number(argv, "patience"),
        .token = option(argv, "token"),
        .credentials = option(argv, "credentials"),
        .ca_file = option(argv, "ca_file"),
        .cert_file = option(argv, "cert_file"),
        .key_file = option(argv, "key_file"),
        .peers = option(argv, "peers"),
        .record_dir = option(argv, "record_dir"),
        .tls = option(argv, "tls") != NULL,
        .insecure = option(argv, "insecure") != NULL,
        .reserved = {option(argv, "from_a_newer_header") != NULL},
    };
    fa_error err;
    fa_client *client = fa_client_open(&options, &err);
    bool ok = client != NULL;
    for (int left = (int)number(argv, "rounds"); ok && left > 0; left--) {
        ok = take_round(client, (int)number(argv, "pulls"), &err);
    }
    if (!ok) {
        fprintf(stderr, "%s: %s\n", fa_code_name(err.code), err.message);
    }
    fa_client_close(client);
    return ok ? 0 : 1;
}

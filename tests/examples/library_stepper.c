/* For tests/examples/test_library.py. It takes a server and a name, and then makes one call for each line of
 * standard input: "task", "pull", "weights" or "delta". It prints each result, and each notice, as a line. */
#include <fedagg/client.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_notice(void *context, const char *text)
{
    (void)context;
    puts(text);
}

static bool push_one(fa_client *client, bool delta, fa_error *err)
{
    static const uint64_t shape[] = {1};
    static const float one = 1;
    fa_tensor tensor = {.name = "w", .dtype = FA_F32, .rank = 1, .shape = shape, .values = &one};
    fa_update update = {.tensors = &tensor, .tensor_count = 1, .weight = 1, .delta = delta};
    const fa_receipt *receipt = fa_client_push(client, &update, err);
    return receipt && printf("counted in %" PRIu64 "\n", receipt->round) > 0;
}

static bool step(fa_client *client, const char *line, fa_error *err)
{
    if (strcmp(line, "task\n") == 0) {
        const fa_task *task = fa_client_next_task(client, err);
        return task && printf("round %" PRIu64 "\n", task->round) > 0;
    }
    if (strcmp(line, "pull\n") == 0) {
        fa_model *model = fa_client_pull(client, FA_NEWEST, err);
        bool ok = model && printf("version %s\n", fa_model_get_metadata(model, FA_META_VERSION)) > 0;
        fa_model_free(model);
        return ok;
    }
    return push_one(client, strcmp(line, "delta\n") == 0, err);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    fa_error err;
    fa_client *client = fa_client_open(
        &(fa_client_options){.server = argv[1], .name = argv[2], .on_notice = print_notice}, &err);
    if (!client) {
        return 1;
    }
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        if (!step(client, line, &err)) {
            puts(fa_code_name(err.code));
        }
    }
    fa_client_close(client);
    return 0;
}

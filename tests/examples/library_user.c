/* For test_library.py: what the library can do and the command line cannot. Given a server, a file of deltas
 * and a layout's number, it takes a task, prints its config and the model's outline, and pushes with i64
 * indices. */
#include <fedagg/client.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void print_setting(const fa_task *task, const char *name)
{
    const fa_setting *setting = fa_task_setting(task, name);
    if (!setting) {
        printf("%s absent\n", name);
    } else if (setting->kind == FA_SETTING_TEXT) {
        printf("%s text %s\n", name, setting->text);
    } else if (setting->kind == FA_SETTING_INTEGER) {
        printf("%s integer %" PRId64 " %g\n", name, setting->integer, setting->number);
    } else if (setting->kind == FA_SETTING_NUMBER) {
        printf("%s number %g\n", name, setting->number);
    } else {
        printf("%s flag %d\n", name, setting->flag);
    }
}

static void print_outline(const fa_outline *outline)
{
    for (size_t i = 0; i < fa_model_count(outline->model); i++) {
        printf("%s frozen=%d local=%d\n", fa_model_tensors(outline->model)[i].name, outline->roles[i].frozen,
               outline->roles[i].local);
    }
}

static bool take_part(fa_client *client, const fa_tensor *delta, fa_layout layout, fa_error *err)
{
    const fa_task *task = fa_client_next_task(client, err);
    const fa_outline *outline = task ? fa_client_outline(client, task->version, err) : NULL;
    if (!outline) {
        return false;
    }
    for (size_t i = 0; i < task->config_count; i++) {
        print_setting(task, task->config[i].name);
    }
    print_setting(task, "unset");
    print_outline(outline);

    fa_compression how = {.layout = layout, .index_dtype = FA_I64, .block = FA_MIN_BLOCK};
    fa_tensor *sent = fa_compress(delta, &how, err);
    fa_update update = {.tensors = sent, .tensor_count = 1, .weight = 1, .round = task->round};
    const fa_receipt *receipt = sent ? fa_client_push(client, &update, err) : NULL;
    if (receipt) {
        printf("sent %" PRIu64 "\n", receipt->payload_bytes);
    }
    free(sent);
    return receipt != NULL;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: library-user HOST:PORT FILE LAYOUT\n", stderr);
        return 2;
    }
    fa_error err;
    fa_model *deltas = fa_model_load(argv[2], &err);
    fa_client *client =
        deltas ? fa_client_open(&(fa_client_options){.server = argv[1], .name = "c"}, &err) : NULL;
    bool ok =
        client && take_part(client, fa_model_tensors(deltas), (fa_layout)strtol(argv[3], NULL, 10), &err);
    if (!ok) {
        fprintf(stderr, "%s\n", err.message);
    }
    fa_client_close(client);
    fa_model_free(deltas);
    return ok ? 0 : 1;
}

/* All that the example asks of the client library. */
#include "federation.h"

#include <inttypes.h>
#include <stdio.h>

#include <fedagg/client.h>

static void print_notice(void *context, const char *text)
{
    (void)context;
    fprintf(stderr, "%s\n", text);
}

static bool pull(fa_client *client, uint64_t version, network *net, fa_error *err)
{
    fa_model *model = fa_client_pull(client, version, err);
    bool loaded = model && network_load(net, model, err);
    fa_model_free(model);
    return loaded;
}

static bool push(fa_client *client, const fa_task *task, const network *net, size_t examples, double loss,
                 fa_error *err)
{
    fa_tensor tensors[NETWORK_TENSORS];
    network_tensors(net, tensors);
    fa_update update = {
        .tensors = tensors,
        .tensor_count = NETWORK_TENSORS,
        .weight = (double)examples,
        .round = task->round,
        .has_base_version = true,
        .base_version = task->version,
        .metrics = &(fa_figure){"loss", loss},
        .metric_count = 1,
    };
    const fa_receipt *receipt = fa_client_push(client, &update, err);
    if (receipt) {
        printf("round %" PRIu64 ": loss %.4f, counted as update %" PRIu64 "\n", task->round, loss,
               receipt->position);
        return true;
    }
    /* A round may close without this site, which is no reason to leave the run. */
    if (err->code == FA_STALE_ROUND || err->code == FA_RUN_FINISHED || err->code == FA_NOT_SELECTED) {
        printf("round %" PRIu64 ": %s\n", task->round, err->message);
        return true;
    }
    return false;
}

static bool do_tasks(fa_client *client, unsigned site, network *net, const dataset *data, fa_error *err)
{
    double loss = 0;
    const fa_task *task;
    while ((task = fa_client_next_task(client, err)) && task->kind != FA_TASK_FINISHED) {
        /* For FA_TASK_RESEND, `net` and `loss` still hold what was pushed. */
        if (task->kind == FA_TASK_TRAIN) {
            unsigned seed = site << 16 | (uint16_t)task->round;
            if (!pull(client, task->version, net, err) || !network_train(net, data, seed, &loss, err)) {
                return false;
            }
        }
        if (!push(client, task, net, data->count, loss, err)) {
            return false;
        }
    }
    return task != NULL;
}

bool federation_train(const char *server, unsigned site, network *net, const dataset *data, fa_error *err)
{
    char name[32];
    snprintf(name, sizeof name, "site-%u", site);
    fa_client_options options = {.server = server, .name = name, .on_notice = print_notice};
    fa_client *client = fa_client_open(&options, err);
    bool finished = client && do_tasks(client, site, net, data, err);
    fa_client_close(client);
    return finished;
}

static bool score_versions(fa_client *client, network *net, const dataset *data, fa_error *err)
{
    const fa_status *status = fa_client_status(client, err);
    if (!status) {
        return false;
    }
    for (uint64_t version = 1; status->rounds == 0 || version <= status->rounds; version++) {
        if (!pull(client, version, net, err)) {
            return false;
        }
        printf("round %2" PRIu64 "   test accuracy %.2f%%\n", version, 100 * network_accuracy(net, data));
    }
    return true;
}

bool federation_watch(const char *server, network *net, const dataset *data, fa_error *err)
{
    fa_client *client =
        fa_client_open(&(fa_client_options){.server = server, .on_notice = print_notice}, err);
    bool finished = client && score_versions(client, net, data, err);
    fa_client_close(client);
    return finished;
}

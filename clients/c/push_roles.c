#include "clients/c/push_roles.h"

#include <stdlib.h>
#include <string.h>

#include "clients/c/download.h"
#include "core/pager.h"

static bool fetch_roles(fa_client *client, fa_run_id *run, const fa_status *status, fa_error *err)
{
    if (!*run->text && !fa_run_id_adopt(run, status->run_id, err)) {
        return false;
    }
    /* With no model, asking for an outline would wait. */
    if (strcmp(status->state, "empty") == 0 || strcmp(status->run_id, run->text) != 0) {
        return true;
    }
    fa_fetched fetched;
    if (!fa_client_download(client, &(fa_wanted){run, FA_NEWEST, .header_only = true}, &fetched, err)) {
        return false;
    }
    fa_client_keep_roles(client, &fetched);
    return true;
}

bool fa_client_learn_roles(fa_client *client, fa_run_id *run, const fa_status *status, fa_error *err)
{
    if (client->known.listed && strcmp(client->known.run.text, run->text) == 0) {
        return true;
    }
    fa_fetched_clear(&client->known);
    if (status) {
        return fetch_roles(client, run, status, err);
    }
    fa_kept_status asked = {0};
    bool ok = fa_client_fetch_status(client, &asked, err) && fetch_roles(client, run, &asked.view, err);
    fa_kept_clear(&asked.kept);
    return ok;
}

static bool has_same_bytes(const void *a, const void *b, uint64_t size)
{
    return size == 0 || a == b || (a && b && fa_pager_equal(a, b, size));
}

/* Names whose values differ are all sent, for the server to refuse. */
static bool is_copy(const fa_tensor *a, const fa_tensor *b)
{
    fa_extent first;
    fa_extent second;
    fa_error ignored;
    return strcmp(a->name, b->name) != 0 && fa_tensor_measure(a, &first, &ignored) &&
           fa_tensor_measure(b, &second, &ignored) && a->dtype == b->dtype && a->layout == b->layout &&
           fa_tensor_same_shape(a, b) && memcmp(&first, &second, sizeof first) == 0 &&
           has_same_bytes(a->keys, b->keys, first.key_bytes) &&
           has_same_bytes(a->values, b->values, first.value_bytes);
}

/* `first_sent` has a place for each of the run's names. */
static bool travels(const fa_fetched *known, const fa_tensor *tensor, const fa_tensor **first_sent)
{
    const fa_tensor *all = fa_model_tensors(known->listed);
    const fa_tensor *listed = tensor->name ? fa_model_find(known->listed, tensor->name) : NULL;
    if (!listed) {
        return true; /* the server refuses the header, before any bytes are sent */
    }
    if (known->roles[listed - all].local) {
        return false;
    }
    const char *tied_to = known->details[listed - all].tied_to;
    const fa_tensor **first = &first_sent[(tied_to ? fa_model_find(known->listed, tied_to) : listed) - all];
    *first = *first ? *first : tensor;
    return *first == tensor || !is_copy(*first, tensor);
}

fa_tensor *fa_client_choose_tensors(const fa_client *client, const fa_update *update, size_t *count,
                                    fa_error *err)
{
    const fa_fetched *known = &client->known;
    fa_tensor *chosen = calloc(update->tensor_count + 1, sizeof *chosen);
    const fa_tensor **first_sent =
        calloc((known->listed ? fa_model_count(known->listed) : 0) + 1, sizeof *first_sent);
    if (!chosen || !first_sent) {
        free(chosen);
        free(first_sent);
        fa_fail_memory(err);
        return NULL;
    }
    *count = 0;
    for (size_t i = 0; known->listed && i < update->tensor_count; i++) {
        if (travels(known, &update->tensors[i], first_sent)) {
            chosen[(*count)++] = update->tensors[i];
        }
    }
    free(first_sent);
    return chosen;
}

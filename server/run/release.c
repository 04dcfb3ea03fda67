#include "server/run/release.h"

#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "rpc/message.h"
#include "server/base/options/values.h"
#include "server/model/update_meta.h"
#include "server/round/cohort/roster.h"

typedef Fedagg__V1__Config__ValuesEntry value_entry;
typedef Fedagg__V1__ReleaseRequest__ClientConfigEntry client_entry;

static int compare_values(const void *a, const void *b)
{
    return strcmp((*(value_entry *const *)a)->key, (*(value_entry *const *)b)->key);
}

static int compare_clients(const void *a, const void *b)
{
    return strcmp((*(client_entry *const *)a)->key, (*(client_entry *const *)b)->key);
}

static bool check_value(const value_entry *entry, fa_error *err)
{
    const Fedagg__V1__Setting *value = entry->value;
    if (!*entry->key || strlen(entry->key) > FA_MAX_SETTING_KEY || !fa_text_is_plain(entry->key)) {
        return fa_fail(err, FA_INVALID,
                       "expected a key of 1 to %d bytes with no control characters, got '%.200s'",
                       FA_MAX_SETTING_KEY, entry->key);
    }
    if (!value || value->value_case == FEDAGG__V1__SETTING__VALUE__NOT_SET) {
        return fa_fail(err, FA_INVALID, "'%s' has no value", entry->key);
    }
    return value->value_case != FEDAGG__V1__SETTING__VALUE_TEXT ||
           strlen(value->text) <= FA_MAX_SETTING_TEXT ||
           fa_fail(err, FA_LIMIT_EXCEEDED, "the text of '%s' is over %d bytes long", entry->key,
                   FA_MAX_SETTING_TEXT);
}

static bool sort_config(Fedagg__V1__Config *config, fa_error *err)
{
    if (!config || config->n_values == 0) {
        return true;
    }
    if (config->n_values > FA_MAX_REPEATS) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "expected at most %d keys, got %zu", FA_MAX_REPEATS,
                       config->n_values);
    }
    qsort(config->values, config->n_values, sizeof(value_entry *), compare_values);
    for (size_t i = 0; i < config->n_values; i++) {
        if (!check_value(config->values[i], err)) {
            return false;
        }
        if (i > 0 && compare_values(&config->values[i - 1], &config->values[i]) == 0) {
            return fa_fail(err, FA_INVALID, "'%s' is given twice", config->values[i]->key);
        }
    }
    return true;
}

static bool sort_clients(Fedagg__V1__ReleaseRequest *terms, fa_error *err)
{
    client_entry **clients = terms->client_config;
    if (terms->n_client_config > 0) {
        qsort(clients, terms->n_client_config, sizeof(client_entry *), compare_clients);
    }
    for (size_t i = 0; i < terms->n_client_config; i++) {
        if (i > 0 && compare_clients(&clients[i - 1], &clients[i]) == 0) {
            return fa_fail(err, FA_INVALID, "client_config has '%.200s' twice", clients[i]->key);
        }
        if (!fa_check_client_name(clients[i]->key, err) || !sort_config(clients[i]->value, err)) {
            return fa_fail_within(err, "client_config of '%.128s'", clients[i]->key);
        }
    }
    return true;
}

static bool sort_cohort(Fedagg__V1__ReleaseRequest *terms, fa_error *err)
{
    for (size_t i = 0; i < terms->n_cohort; i++) {
        if (!fa_check_client_name(terms->cohort[i], err)) {
            return fa_fail_within(err, "cohort");
        }
    }
    size_t distinct = fa_sort_names(terms->cohort, terms->n_cohort);
    return distinct == terms->n_cohort ||
           fa_fail(err, FA_INVALID, "the cohort has '%s' twice", terms->cohort[distinct]);
}

static bool take_digest(fa_release *release, fa_error *err)
{
    Fedagg__V1__ReleaseRequest terms = *release->terms;
    terms.run_id = (char *)""; /* naming the run is optional */
    return fa_message_digest(&terms.base, &release->digest, err);
}

bool fa_release_read(fa_release *release, const Fedagg__V1__ReleaseRequest *request, fa_error *err)
{
    Fedagg__V1__ReleaseRequest *terms = release->terms = fa_message_copy(&request->base, err);
    return terms && sort_cohort(terms, err) &&
           (sort_config(terms->config, err) || fa_fail_within(err, "config")) && sort_clients(terms, err) &&
           take_digest(release, err);
}

void fa_release_clear(fa_release *release)
{
    fedagg__v1__release_request__free_unpacked(release->terms, NULL);
    *release = (fa_release){0};
}

const Fedagg__V1__Config *fa_release_config_of(const fa_release *release, const char *client)
{
    const Fedagg__V1__ReleaseRequest *terms = release->terms;
    if (terms->n_client_config == 0) {
        return NULL;
    }
    const client_entry *wanted = &(client_entry){.key = (char *)client};
    client_entry **found = bsearch(&wanted, terms->client_config, terms->n_client_config,
                                   sizeof(client_entry *), compare_clients);
    return found ? (*found)->value : NULL;
}

bool fa_config_has_key(const Fedagg__V1__Config *config, const char *key)
{
    const value_entry *wanted = &(value_entry){.key = (char *)key};
    return config && config->n_values > 0 &&
           bsearch(&wanted, config->values, config->n_values, sizeof(value_entry *), compare_values);
}

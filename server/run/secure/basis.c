#include "server/run/secure/basis.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/fs.h"
#include "secure/context.h"

enum {
    READ_AT_ONCE = 128 << 10
};

typedef struct {
    const fa_version *version;
    const atomic_bool *stopping;
    EVP_MD_CTX *digest;
    void *buffer;
} reader;

static bool hash_tensor(const reader *self, const fa_entry *entry, fa_sha256 *hash, fa_error *err)
{
    bool ok = EVP_DigestInit_ex(self->digest, EVP_sha256(), NULL);
    for (uint64_t at = 0; ok && at < entry->bytes; at += READ_AT_ONCE) {
        size_t size = fa_min(entry->bytes - at, READ_AT_ONCE);
        if (*self->stopping) {
            return fa_fail(err, FA_CANCELLED, "the server is stopping");
        }
        if (!fa_fs_read(self->version->fd, self->buffer, size,
                        self->version->data_offset + entry->offset + at, err)) {
            return false;
        }
        ok = EVP_DigestUpdate(self->digest, self->buffer, size);
    }
    return (ok && EVP_DigestFinal_ex(self->digest, hash->bytes, NULL)) ||
           fa_fail_openssl(err, "hash a tensor");
}

static bool hash_changed(fa_version_hasher *hasher, const fa_schema *schema, reader *self, fa_error *err)
{
    hasher->tensors = hasher->tensors ? hasher->tensors : calloc(schema->count, sizeof *hasher->tensors);
    self->digest = EVP_MD_CTX_new();
    self->buffer = malloc(READ_AT_ONCE);
    bool ok = (hasher->tensors && self->digest && self->buffer) || fa_fail_memory(err);
    for (size_t i = 0; ok && i < schema->count; i++) {
        bool is_known = hasher->has_version && self->version->notes[i].changed_in <= hasher->version;
        ok = is_known || schema->entries[i].withheld ||
             hash_tensor(self, &schema->entries[i], &hasher->tensors[i], err);
    }
    free(self->buffer);
    EVP_MD_CTX_free(self->digest);
    hasher->has_version = ok;
    hasher->version = self->version->number;
    return ok;
}

static fa_secure_role role_of(const fa_entry *entry, bool is_first_name)
{
    return !is_first_name                   ? FA_SECURE_TIED
           : entry->local                   ? FA_SECURE_LOCAL
           : entry->frozen                  ? FA_SECURE_FROZEN
           : entry->purpose == FA_STATISTIC ? FA_SECURE_STATISTIC
                                            : FA_SECURE_PARAMETER;
}

static bool hash_names(const fa_schema *schema, const fa_sha256 *values, fa_sha256 *hash, fa_error *err)
{
    fa_version_entry *names = calloc(schema->name_count, sizeof *names);
    fa_tensor *tensors = calloc(schema->name_count, sizeof *tensors);
    bool ok = (names && tensors) || fa_fail_memory(err);
    for (size_t i = 0; ok && i < schema->name_count; i++) {
        const fa_entry *entry = schema->names[i].entry;
        tensors[i] = *entry->tensor;
        tensors[i].name = schema->names[i].text;
        names[i] = (fa_version_entry){&tensors[i], role_of(entry, i == entry->first_name),
                                      entry->tensor->name, values[entry - schema->entries], entry->withheld};
    }
    ok = ok && fa_hash_version(names, schema->name_count, hash, err);
    free(tensors);
    free(names);
    return ok;
}

bool fa_version_hasher_run(fa_version_hasher *hasher, const fa_schema *schema, const fa_version *version,
                           const atomic_bool *stopping, fa_sha256 *hash, fa_error *err)
{
    return hash_changed(hasher, schema, &(reader){version, stopping}, err) &&
           hash_names(schema, hasher->tensors, hash, err);
}

void fa_version_hasher_clear(fa_version_hasher *hasher)
{
    free(hasher->tensors);
    *hasher = (fa_version_hasher){0};
}

static fa_config_entry entry_of(const char *key, const Fedagg__V1__Setting *setting)
{
    switch (setting ? setting->value_case : FEDAGG__V1__SETTING__VALUE__NOT_SET) {
    case FEDAGG__V1__SETTING__VALUE_INTEGER:
        return (fa_config_entry){key, FA_CONFIG_INTEGER, .integer = setting->integer};
    case FEDAGG__V1__SETTING__VALUE_NUMBER:
        return (fa_config_entry){key, FA_CONFIG_NUMBER, .number = setting->number};
    case FEDAGG__V1__SETTING__VALUE_FLAG:
        return (fa_config_entry){key, FA_CONFIG_FLAG, .flag = setting->flag};
    case FEDAGG__V1__SETTING__VALUE_TEXT:
        return (fa_config_entry){key, FA_CONFIG_TEXT, .text = setting->text};
    default:
        return (fa_config_entry){key, FA_CONFIG_TEXT, .text = ""};
    }
}

bool fa_secure_basis_of(const Fedagg__V1__Task *task, const fa_sha256 *version, fa_secure_basis *basis,
                        fa_error *err)
{
    const Fedagg__V1__SecureTerms *terms = task->secure;
    basis->terms = (fa_secure_terms){terms->range, terms->clip_norm, terms->max_weight, terms->is_private};
    fa_config_entry *entries = calloc(task->n_config + 1, sizeof *entries);
    if (!entries) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < task->n_config; i++) {
        entries[i] = entry_of(task->config[i]->key, task->config[i]->value);
    }
    fa_round_description round = {task->run_id, task->round, *version, .terms = basis->terms,
                                  .rounds = task->rounds};
    bool ok = fa_hash_config(entries, task->n_config, &round.config, err) &&
              fa_hash_round(&round, &basis->round_context, err);
    free(entries);
    return ok;
}

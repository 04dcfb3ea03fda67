#include "server/api/access/identity_table.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "core/grow.h"
#include "core/log.h"

enum {
    MOST_IDENTITIES = 1 << 20,
    /* A search goes by this many of a hash's first bytes, and the whole is then compared in constant time. */
    INDEX_BYTES = 12
};

bool fa_identity_table_add(fa_identity_table *table, const fa_identity *identity, fa_error *err)
{
    if (table->count == MOST_IDENTITIES) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "there are more than %d identities", MOST_IDENTITIES);
    }
    if (!FA_GROW(table->identities, table->count, table->capacity, err)) {
        return false;
    }
    table->identities[table->count++] = *identity;
    return true;
}

static bool is_identity(const char *file)
{
    const char *suffix = strrchr(file, '.');
    return suffix && strcmp(suffix, FA_IDENTITY_SUFFIX) == 0;
}

typedef struct {
    const char *folder;
    fa_identity_table *table;
    bool warn;
    uint64_t stamp;
} visit;

static bool add_file(void *context, const char *file, fa_error *err)
{
    visit *at = context;
    fa_identity identity;
    fa_error fault;
    if (!is_identity(file)) {
        return true;
    }
    if (fa_identity_load(at->folder, file, &identity, &fault)) {
        return fa_identity_table_add(at->table, &identity, err);
    }
    at->table->incomplete |= fault.code == FA_IO || fault.code == FA_NO_MEMORY;
    if (at->warn) {
        fa_log_limited(FA_LOG_WARNING, "an identity is left out: %s", fault.message);
    }
    return true;
}

bool fa_identity_table_add_folder(fa_identity_table *table, const char *folder, bool warn, fa_error *err)
{
    return fa_fs_list(folder, add_file, &(visit){folder, table, warn}, err);
}

static bool stamp_file(void *context, const char *file, fa_error *err)
{
    (void)err;
    visit *at = context;
    if (is_identity(file)) {
        fa_stamp_add(&at->stamp, fa_path_of("%s/%s", at->folder, file).text);
    }
    return true;
}

void fa_identity_table_stamp(uint64_t *stamp, const char *folder)
{
    visit at = {.folder = folder};
    fa_error ignored;
    fa_stamp_add(stamp, folder);
    if (folder && fa_fs_list(folder, stamp_file, &at, &ignored)) {
        *stamp += at.stamp;
    }
}

static int by_proof(const void *a, const void *b)
{
    return memcmp(((const fa_identity *)a)->proof.bytes, ((const fa_identity *)b)->proof.bytes, INDEX_BYTES);
}

void fa_identity_table_sort(fa_identity_table *table)
{
    if (table->count > 0) {
        qsort(table->identities, table->count, sizeof *table->identities, by_proof);
    }
}

const fa_identity *fa_identity_table_find(const fa_identity_table *table, fa_proof_kind kind,
                                          const fa_proof *proof)
{
    const fa_identity wanted = {.proof = *proof};
    const fa_identity *found =
        table->count > 0 ? bsearch(&wanted, table->identities, table->count, sizeof wanted, by_proof) : NULL;
    return found && found->kind == kind && CRYPTO_memcmp(&found->proof, proof, sizeof *proof) == 0 ? found
                                                                                                   : NULL;
}

void fa_identity_table_clear(fa_identity_table *table)
{
    free(table->identities);
    *table = (fa_identity_table){0};
}

/* The table comes from three sources: the folder of identities, admin.token and the metrics token. When any
 * of them changes, a new table is read and takes the old one's place. A start refuses a source that is
 * broken. Later on, that source's holders are shut out until it is mended: what cannot be read may have been
 * revoked.
 */
#include <stdlib.h>

#include "core/log.h"
#include "rpc/address.h"
#include "server/api/access/access.h"

typedef struct {
    fa_identity_table table;
    bool warn;
    fa_error fault; /* the last one */
} source_reading;

static bool note(source_reading *into, const char *source, const fa_error *fault)
{
    into->fault = *fault;
    fa_error_prefix(&into->fault, "%s", source);
    into->table.incomplete |= fault->code == FA_IO || fault->code == FA_NO_MEMORY;
    if (into->warn) {
        fa_log(FA_LOG_WARNING, "%s; it lets nobody in until it is mended", into->fault.message);
    }
    return false;
}

static bool read_token(source_reading *into, const char *source, const char *path, const fa_caller *holder)
{
    fa_identity identity = {.caller = *holder, .kind = FA_BY_TOKEN};
    fa_token token;
    fa_error fault;
    return !path ||
           (fa_token_load(path, &token, &fault) && fa_token_proof(token.text, &identity.proof, &fault) &&
            fa_identity_table_add(&into->table, &identity, &fault)) ||
           note(into, source, &fault);
}

static void read_tokens(source_reading *into, const char *admin, const char *metrics)
{
    read_token(into, "the admins' token, which a start makes anew if it is removed", admin,
               &(fa_caller){"admin.token", FA_ROLE_ADMIN});
    read_token(into, "--metrics-token-file", metrics, &(fa_caller){"metrics token", FA_ROLE_MONITOR});
}

static bool read_folder(source_reading *into, const char *folder, bool warn_of_files)
{
    fa_error fault;
    return !folder || fa_identity_table_add_folder(&into->table, folder, warn_of_files, &fault) ||
           note(into, "--identities", &fault);
}

static const char *admin_token_of(const fa_access *access)
{
    return access->all_are_admins ? NULL : access->admin_token.text;
}

static uint64_t stamp_of(const fa_access *access)
{
    uint64_t stamp = 0;
    fa_stamp_add(&stamp, admin_token_of(access));
    fa_stamp_add(&stamp, access->options->metrics_token_file);
    fa_identity_table_stamp(&stamp, access->options->identities);
    return stamp;
}

static void reload(fa_access *access, source_reading *fresh, bool warn_of_files)
{
    bool readable = read_folder(fresh, access->options->identities, warn_of_files);
    read_tokens(fresh, admin_token_of(access), access->options->metrics_token_file);
    fa_identity_table_sort(&fresh->table);
    fa_identity_table old = access->table;
    pthread_rwlock_wrlock(access->lock);
    access->table = fresh->table;
    access->unreadable = !readable;
    pthread_rwlock_unlock(access->lock);
    fa_identity_table_clear(&old);
}

/* The stamp is taken before the reading, so that a change during it is seen next time. */
bool fa_access_refresh(fa_access *access)
{
    uint64_t stamp = stamp_of(access);
    bool changed = stamp != access->stamp;
    if (!changed && !access->table.incomplete) {
        return false;
    }
    access->stamp = stamp;
    reload(access, &(source_reading){.warn = changed}, changed);
    if (changed) {
        fa_log(FA_LOG_INFO, "the credentials have changed: %zu are valid", access->table.count);
    }
    return true;
}

static bool was_sound(const source_reading *done, fa_error *err)
{
    return done->fault.code == FA_OK || fa_fail(err, done->fault.code, "%s", done->fault.message);
}

bool fa_access_check(const fa_access_options *options, fa_error *err)
{
    source_reading trial = {0};
    read_folder(&trial, options->identities, true);
    read_tokens(&trial, NULL, options->metrics_token_file);
    fa_identity_table_clear(&trial.table);
    return was_sound(&trial, err);
}

static bool provide_token(const char *path, fa_error *err)
{
    fa_token token;
    return fa_path_is_taken(path) || (fa_token_make(&token, err) && fa_secret_save(path, token.text, err));
}

bool fa_access_open(fa_access *access, const fa_access_options *options, const char *listen, bool private_run,
                    const fa_state *state, fa_error *err)
{
    bool loopback;
    if (!fa_address_is_loopback(listen, &loopback, err)) {
        return false;
    }
    *access = (fa_access){
        .options = options,
        .all_are_admins = loopback && !private_run && !fa_access_is_guarded(options),
        .admin_token = fa_path_of("%s/admin.token", state->root.text),
        .lock = malloc(sizeof *access->lock),
    };
    if (!access->lock) {
        return fa_fail_memory(err);
    }
    pthread_rwlock_init(access->lock, NULL);
    if (!access->all_are_admins && !provide_token(access->admin_token.text, err)) {
        return false;
    }
    source_reading first = {0};
    access->stamp = stamp_of(access);
    reload(access, &first, true);
    return was_sound(&first, err);
}

void fa_access_close(fa_access *access)
{
    if (access->lock) {
        pthread_rwlock_destroy(access->lock);
    }
    free(access->lock);
    fa_identity_table_clear(&access->table);
}

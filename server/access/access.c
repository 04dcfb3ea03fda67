#include "server/access/access.h"

#include <ctype.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <string.h>

#include "core/checked.h"
#include "rpc/address.h"

enum {
    SHORTEST_TOKEN = 32
};

static bool make_token(fa_access *access, const fa_path *path, fa_error *err)
{
    fa_digest halves[2];
    if (RAND_priv_bytes((unsigned char *)halves, sizeof halves) != 1) {
        return fa_fail(err, FA_IO, "cannot make %s: the system gives no random bytes", path->text);
    }
    snprintf(access->admin_token, sizeof access->admin_token, "%s%s", fa_digest_hex(halves[0]).text,
             fa_digest_hex(halves[1]).text);
    fa_draft draft;
    return fa_draft_begin_private(&draft, path->text, err) &&
           fa_draft_end(&draft,
                        fa_draft_append(&draft, access->admin_token, strlen(access->admin_token), err), err);
}

/* The operator may have written it, so it can end with a newline. No message may quote it. */
static bool read_token(fa_access *access, int fd, fa_error *err)
{
    char text[sizeof access->admin_token + 2] = {0};
    uint64_t size;
    if (!fa_fs_size(fd, &size, err) || !fa_fs_read(fd, text, fa_min(size, sizeof text - 1), 0, err)) {
        return false;
    }
    size_t length = 0;
    while (isgraph((unsigned char)text[length])) {
        length++;
    }
    if (length < SHORTEST_TOKEN || length >= sizeof access->admin_token ||
        length + strspn(text + length, "\r\n") != size) {
        return fa_fail(err, FA_INVALID, "expected %d to %zu ASCII characters with no spaces", SHORTEST_TOKEN,
                       sizeof access->admin_token - 1);
    }
    memcpy(access->admin_token, text, length);
    return true;
}

static bool load_token(fa_access *access, const fa_path *path, fa_error *err)
{
    int fd = fa_fs_open(path->text, O_RDONLY, err);
    if (fd < 0) {
        return err->code == FA_NOT_FOUND && make_token(access, path, err);
    }
    bool ok = read_token(access, fd, err);
    fa_fs_close(fd);
    return ok || fa_fail_within(err, "%s, which a start makes anew if it is removed", path->text);
}

bool fa_access_open(fa_access *access, const fa_config *config, const fa_state *state, fa_error *err)
{
    bool loopback;
    if (!fa_address_is_loopback(config->listen, &loopback, err)) {
        return false;
    }
    *access = (fa_access){.all_are_admins = loopback && config->privacy.noise == 0};
    fa_path path = fa_path_of("%s/admin.token", state->root.text);
    return access->all_are_admins || load_token(access, &path, err);
}

bool fa_access_is_admin(const fa_access *access, const char *bearer)
{
    size_t length = strlen(access->admin_token);
    return access->all_are_admins || (length > 0 && strlen(bearer) == length &&
                                      CRYPTO_memcmp(bearer, access->admin_token, length) == 0);
}

bool fa_access_require_admin(const fa_access *access, const char *bearer, fa_error *err)
{
    return fa_access_is_admin(access, bearer) ||
           fa_fail(err, FA_UNAUTHENTICATED,
                   "this call is for admins, and %s; theirs is in the state directory's admin.token",
                   *bearer ? "the token is wrong" : "it came with no token");
}

fa_caller fa_access_caller(const fa_access *access, const fa_call *call)
{
    if (access->all_are_admins) {
        return (fa_caller){.role = FA_ROLE_ADMIN};
    }
    return fa_access_is_admin(access, fa_call_bearer(call)) ? (fa_caller){"admin.token", FA_ROLE_ADMIN}
                                                            : (fa_caller){.role = FA_ROLE_CLIENT};
}

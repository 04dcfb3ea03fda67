#include "server/cluster/etcd/login.h"

#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/api/access/secret.h"

#define RETRY_INTERVAL FA_SECOND
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum {
    LONGEST_TOKEN = 8192 /* a JWT that is signed with a large RSA key is about a tenth of this */
};

char *fa_login_password(const fa_login *login, fa_error *err)
{
    if (fa_now() < login->retry_at) {
        *err = login->refusal;
        return NULL;
    }
    char *text = fa_secret_load(login->password_file, err);
    if (!text) {
        fa_fail(err, FA_UNAUTHENTICATED, "--etcd-password-file: %s", err->message);
        return NULL;
    }
    size_t size = strlen(text);
    size_t start = strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0 ? strlen(BYTE_ORDER_MARK) : 0;
    size_t length = strcspn(text + start, "\r\n");
    memmove(text, text + start, length);
    explicit_bzero(text + length, size - length);
    if (length == 0) {
        fa_secret_free(text);
        fa_fail(err, FA_UNAUTHENTICATED, "--etcd-password-file: the first line of %s is empty",
                login->password_file);
        return NULL;
    }
    return text;
}

bool fa_login_init(fa_login *login, const fa_etcd_options *options, fa_error *err)
{
    if (!options->user) {
        return true;
    }
    login->user = options->user;
    login->password_file = options->password_file;
    char *password = fa_login_password(login, err);
    bool ok = password != NULL;
    fa_secret_free(password);
    return ok;
}

bool fa_login_can_help(const fa_error *status, bool had_token)
{
    static const char *const rejections[] = {"user name is empty", "invalid auth token",
                                             "revision of auth store is old", "revision in header is old"};
    for (size_t i = 0; i < FA_COUNT(rejections); i++) {
        if (strstr(status->message, rejections[i])) {
            return true;
        }
    }
    /* With no token, etcd takes the common name of a client certificate for the user. */
    return !had_token && strstr(status->message, "etcdserver: permission denied");
}

void fa_login_note_refusal(fa_login *login, const fa_error *why)
{
    login->refusal = *why;
    login->retry_at = fa_now() + RETRY_INTERVAL;
}

static bool fits_header(const char *token)
{
    size_t length = 0;
    while (token[length] > ' ' && token[length] <= '~') {
        length++;
    }
    return length > 0 && length <= LONGEST_TOKEN && !token[length];
}

bool fa_login_set_token(fa_login *login, const char *token, fa_error *err)
{
    if (token && !fits_header(token)) {
        return fa_fail(err, FA_UNAVAILABLE, "etcd gave a token that is not one word of at most %d characters",
                       LONGEST_TOKEN);
    }
    char *copy = token ? strdup(token) : NULL;
    if (token && !copy) {
        return fa_fail_memory(err);
    }
    fa_secret_free(login->token);
    login->token = copy;
    login->generation++;
    return true;
}

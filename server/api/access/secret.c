#include "server/api/access/secret.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/checked.h"
#include "core/digest.h"
#include "core/fs.h"
#include "core/log.h"

#define LARGEST_FILE (4 * FA_MIB)

enum {
    SHORTEST_TOKEN = 32
};

bool fa_token_make(fa_token *token, fa_error *err)
{
    fa_digest halves[2];
    if (RAND_priv_bytes((unsigned char *)halves, sizeof halves) != 1) {
        return fa_fail(err, FA_IO, "cannot make a token: the system gives no random bytes");
    }
    snprintf(token->text, sizeof token->text, "%s%s", fa_digest_hex(halves[0]).text,
             fa_digest_hex(halves[1]).text);
    return true;
}

/* The operator may have written it, so it can end with a newline. */
static bool parse_token(const char *text, fa_token *token, fa_error *err)
{
    size_t length = 0;
    while (isgraph((unsigned char)text[length])) {
        length++;
    }
    if (length < SHORTEST_TOKEN || length >= sizeof token->text ||
        text[length + strspn(text + length, "\r\n")] != '\0') {
        return fa_fail(err, FA_INVALID, "expected %d to %zu ASCII characters with no spaces", SHORTEST_TOKEN,
                       sizeof token->text - 1);
    }
    *token = (fa_token){0};
    memcpy(token->text, text, length);
    return true;
}

bool fa_token_load(const char *path, fa_token *token, fa_error *err)
{
    char *text = fa_secret_load(path, err);
    bool ok = text && (parse_token(text, token, err) || fa_fail_within(err, "%s", path));
    fa_secret_free(text);
    if (ok) {
        fa_secret_warn_if_exposed(path);
    }
    return ok;
}

bool fa_token_proof(const char *token, fa_proof *proof, fa_error *err)
{
    return EVP_Digest(token, strlen(token), proof->bytes, NULL, EVP_sha256(), NULL) == 1 ||
           fa_fail_memory(err);
}

static char *read_text(int fd, fa_error *err)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode) || (uint64_t)file.st_size > LARGEST_FILE) {
        fa_fail(err, FA_INVALID, "expected a regular file of at most 4 MiB");
        return NULL;
    }
    size_t size = (size_t)file.st_size;
    char *text = calloc(size + 1, 1);
    if ((text || fa_fail_memory(err)) && fa_fs_read(fd, text, size, 0, err) &&
        (!memchr(text, '\0', size) || fa_fail(err, FA_INVALID, "expected text, and it is binary"))) {
        return text;
    }
    fa_secret_free(text);
    return NULL;
}

char *fa_secret_load(const char *path, fa_error *err)
{
    int fd = fa_fs_open(path, O_RDONLY | O_NONBLOCK, err); /* a pipe must not hold up the daemon */
    if (fd < 0) {
        return NULL;
    }
    char *text = read_text(fd, err);
    fa_fs_close(fd);
    if (!text) {
        fa_fail_within(err, "%s", path);
    }
    return text;
}

void fa_secret_free(char *text)
{
    if (text) {
        OPENSSL_cleanse(text, strlen(text));
        free(text);
    }
}

void fa_secret_warn_if_exposed(const char *path)
{
    struct stat file;
    if (stat(path, &file) == 0 && (file.st_mode & S_IRWXO)) {
        fa_log(FA_LOG_WARNING, "%s holds a secret, and every user can read it: chmod 600 it", path);
    }
}

static bool save(const char *path, const char *text, mode_t mode, fa_error *err)
{
    fa_temp_file file;
    return fa_temp_file_begin(&file, path, err) &&
           fa_temp_file_end(&file,
                            (fchmod(file.fd, mode) == 0 || fa_fs_is_unsupported(errno) ||
                             fa_fail_errno(err, "cannot set the mode of %s", path)) &&
                                fa_temp_file_append(&file, text, strlen(text), err),
                            err);
}

bool fa_secret_save(const char *path, const char *text, fa_error *err)
{
    return save(path, text, 0600, err);
}

bool fa_public_save(const char *path, const char *text, fa_error *err)
{
    return save(path, text, 0644, err);
}

bool fa_path_is_taken(const char *path)
{
    struct stat file;
    return lstat(path, &file) == 0;
}

/* A sum, so that the order in which a folder lists its files does not matter. */
void fa_stamp_add(uint64_t *stamp, const char *path)
{
    struct stat file;
    if (path && stat(path, &file) == 0) {
        const uint64_t facts[] = {file.st_ino, (uint64_t)file.st_size, (uint64_t)file.st_ctim.tv_sec,
                                  (uint64_t)file.st_ctim.tv_nsec};
        uint64_t part;
        fa_digest digest = fa_digest_of(facts, sizeof facts);
        memcpy(&part, digest.bytes, sizeof part);
        *stamp += part;
    }
}

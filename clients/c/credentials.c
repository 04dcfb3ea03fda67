#include "clients/c/credentials.h"

#include <ctype.h>
#include <iconv.h>
#include <jansson.h>
#include <openssl/crypto.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"

enum {
    FORMAT_WITH_SECRET = 1,
    FORMAT_WITHOUT_KEY = 2,
};

#define UTF8_MARK "\xEF\xBB\xBF"

/* ---- Text */

static bool read_bytes(const char *path, char *data, size_t *size, fa_error *err)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        bool is_text = strpbrk(path, "{\n") != NULL;
        return fa_fail_errno(err, "cannot read %s",
                             is_text ? "the file: expected its path, not its text" : path);
    }
    *size = fread(data, 1, FA_LARGEST_PRIVATE_TEXT + 1, file);
    bool ok = !ferror(file) || fa_fail_errno(err, "cannot read %s", path);
    fclose(file);
    return ok && (*size <= FA_LARGEST_PRIVATE_TEXT ||
                  fa_fail(err, FA_INVALID, "%s is over 1 MiB, so it is not the right file", path));
}

/* These files begin with ASCII, so with no mark the first zero byte tells. `data` has two bytes or more. */
static const char *utf16_kind(const char *data)
{
    if (memcmp(data, "\xFF\xFE", 2) == 0 || (data[0] && !data[1])) {
        return "UTF-16LE";
    }
    return memcmp(data, "\xFE\xFF", 2) == 0 || (!data[0] && data[1]) ? "UTF-16BE" : NULL;
}

/* It stops at a broken character, and whoever reads the text finds it cut short there. */
static bool convert(const char *kind, char *data, size_t size, char *text, size_t room, fa_error *err)
{
    iconv_t converter = iconv_open("UTF-8", kind);
    if ((intptr_t)converter == -1) {
        return fa_fail_errno(err, "cannot read %s on this system", kind);
    }
    iconv(converter, &data, &size, &text, &room);
    iconv_close(converter);
    return true;
}

static char *decode(char *data, size_t size, fa_error *err)
{
    char *text = calloc(2 * size + 1, 1);
    const char *kind = size >= 2 ? utf16_kind(data) : NULL;
    if (!text) {
        fa_fail_memory(err);
        return NULL;
    }
    if (!kind) {
        memcpy(text, data, size);
    } else if (!convert(kind, data, size, text, 2 * size, err)) {
        free(text);
        return NULL;
    }
    if (strncmp(text, UTF8_MARK, strlen(UTF8_MARK)) == 0) {
        memmove(text, text + strlen(UTF8_MARK), strlen(text) - strlen(UTF8_MARK) + 1);
    }
    return text;
}

char *fa_private_text_read(const char *path, fa_error *err)
{
    char *data = malloc(FA_LARGEST_PRIVATE_TEXT + 1);
    size_t size = 0;
    bool ok = data ? read_bytes(path, data, &size, err) : fa_fail_memory(err);
    char *text = ok ? decode(data, size, err) : NULL;
    if (data) {
        OPENSSL_cleanse(data, size);
    }
    free(data);
    return text;
}

void fa_private_text_free(char *text)
{
    if (text) {
        OPENSSL_cleanse(text, strlen(text));
    }
    free(text);
}

/* ---- The credentials file */

static bool parse(fa_credentials *credentials, const char *text, fa_error *err)
{
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1])) {
        length--;
    }
    if (length == 0) {
        return fa_fail(err, FA_INVALID, "it is empty");
    }
    json_error_t fault; /* whose own words quote the file */
    credentials->document = json_loads(text, JSON_DECODE_ANY, &fault);
    bool is_cut = text[0] == '{' && text[length - 1] != '}';
    return credentials->document || fa_fail(err, FA_INVALID, "it is %s at line %d",
                                            is_cut ? "cut short" : "not valid JSON", fault.line);
}

static json_int_t format_of(const json_t *document)
{
    return json_integer_value(json_object_get(document, "format"));
}

static bool check_format(const json_t *document, fa_error *err)
{
    json_int_t format = format_of(document);
    if (format > FORMAT_WITHOUT_KEY) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "has format %" JSON_INTEGER_FORMAT
                       ", and this fedagg reads up to format %d: upgrade fedagg",
                       format, FORMAT_WITHOUT_KEY);
    }
    return format >= FORMAT_WITH_SECRET || fa_fail(err, FA_INVALID, "it has no \"format\" number");
}

static bool take_members(fa_credentials *found, fa_error *err)
{
    const struct {
        const char *key;
        const char **text;
    } texts[] = {
        {"server", &found->server}, {"name", &found->name},
        {"role", &found->role},     {"certificate", &found->certificate},
        {"key", &found->key},       {"ca", &found->ca},
        {"token", &found->token},
    };
    for (size_t i = 0; i < FA_COUNT(texts); i++) {
        const json_t *member = json_object_get(found->document, texts[i].key);
        if (member && !json_is_string(member)) {
            return fa_fail(err, FA_INVALID, "\"%s\" is not text", texts[i].key);
        }
        *texts[i].text = json_string_length(member) > 0 ? json_string_value(member) : NULL;
    }
    const json_t *tls = json_object_get(found->document, "tls");
    found->tls = json_is_true(tls);
    return json_is_boolean(tls) || fa_fail(err, FA_INVALID, "\"tls\" is not true or false");
}

static bool check_complete(const fa_credentials *found, fa_error *err)
{
    if (!found->server || !found->name) {
        return fa_fail(err, FA_INVALID, "it has no \"%s\"", found->server ? "name" : "server");
    }
    if (format_of(found->document) == FORMAT_WITHOUT_KEY) {
        return (found->certificate && !found->key && !found->token) ||
               fa_fail(err, FA_INVALID, "it needs \"certificate\", and no \"key\" or \"token\"");
    }
    return (!found->certificate == !found->key && !found->key != !found->token) ||
           fa_fail(err, FA_INVALID, "it needs either \"certificate\" and \"key\", or \"token\"");
}

bool fa_credentials_read(fa_credentials *credentials, const char *path, fa_error *err)
{
    *credentials = (fa_credentials){0};
    char *text = fa_private_text_read(path, err);
    if (!text) {
        return false;
    }
    fa_error fault;
    bool ok = parse(credentials, text, &fault) && check_format(credentials->document, &fault) &&
              take_members(credentials, &fault) && check_complete(credentials, &fault);
    fa_private_text_free(text);
    if (!ok && fault.code == FA_UNSUPPORTED) {
        return fa_fail(err, fault.code, "%s %s", path, fault.message);
    }
    return ok ||
           fa_fail(err, fault.code, "%s is damaged, or is not a credentials file: %s; ask for a new copy",
                   path, fault.message);
}

void fa_credentials_clear(fa_credentials *credentials)
{
    json_decref(credentials->document);
    *credentials = (fa_credentials){0};
}

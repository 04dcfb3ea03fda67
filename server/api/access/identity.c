#include "server/api/access/identity.h"

#include <jansson.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/digest.h"
#include "core/text.h"

#define HARMLESS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum {
    FORMAT = 1,
    LONGEST_PREFIX = 64
};

const char *fa_role_name(fa_caller_role role)
{
    static const char *const names[] = {"client", "admin", "monitor"};
    return names[role];
}

const char *fa_caller_kind(const fa_caller *caller)
{
    return caller->is_relay ? "relay" : fa_role_name(caller->role);
}

static bool is_harmless(char letter, size_t place)
{
    return strchr(HARMLESS, letter) && (place > 0 || !strchr(".-", letter));
}

fa_name fa_identity_stem(const char *name)
{
    char safe[FA_MAX_CLIENT_NAME + 1] = {0};
    for (size_t i = 0; name[i] && i < FA_MAX_CLIENT_NAME; i++) {
        safe[i] = (char)(is_harmless(name[i], i) ? name[i] : '_');
    }
    if (strcmp(safe, name) == 0) {
        return fa_name_of("%s", name);
    }
    return fa_name_of("%.*s-%.16s", LONGEST_PREFIX, safe,
                      fa_digest_hex(fa_digest_of(name, strlen(name))).text);
}

fa_path fa_identity_path(const char *folder, const char *name)
{
    return fa_path_of("%s/%s" FA_IDENTITY_SUFFIX, folder, fa_identity_stem(name).text);
}

static bool add_public_key(json_t *json, const fa_identity *identity)
{
    char hex[2 * sizeof identity->public_key.bytes + 1];
    fa_text_hex(hex, identity->public_key.bytes, sizeof identity->public_key.bytes);
    return json_object_set_new(json, "public_key", json_string(hex)) == 0 &&
           json_object_set_new(json, "key_was_issued", json_boolean(identity->key_was_issued)) == 0;
}

bool fa_identity_save(const char *folder, const fa_identity *identity, fa_error *err)
{
    char hex[2 * sizeof identity->proof.bytes + 1];
    fa_text_hex(hex, identity->proof.bytes, sizeof identity->proof.bytes);
    json_t *json = json_pack("{si ss ss sb ss sI}", "format", FORMAT, "name", identity->caller.name, "role",
                             fa_role_name(identity->caller.role), "relay", identity->caller.is_relay,
                             identity->kind == FA_BY_TOKEN ? "token_sha256" : "certificate_sha256", hex,
                             "expires", (json_int_t)identity->expires);
    bool is_whole = json && (!identity->has_public_key || add_public_key(json, identity));
    char *text = is_whole ? json_dumps(json, JSON_INDENT(2)) : NULL;
    bool ok = text ? fa_public_save(fa_identity_path(folder, identity->caller.name).text, text, err)
                   : fa_fail_memory(err);
    free(text);
    json_decref(json);
    return ok;
}

static bool read_hex(const char *hex, uint8_t *bytes, size_t size)
{
    size_t length = 0;
    return hex && OPENSSL_hexstr2buf_ex(bytes, size, &length, hex, '\0') == 1 && length == size;
}

static bool read_public_key(const json_t *json, fa_identity *identity, fa_error *err)
{
    const json_t *hex = json_object_get(json, "public_key");
    identity->has_public_key = hex != NULL;
    identity->key_was_issued = json_is_true(json_object_get(json, "key_was_issued"));
    return !hex ||
           read_hex(json_string_value(hex), identity->public_key.bytes, sizeof identity->public_key.bytes) ||
           fa_fail(err, FA_INVALID, "expected public_key as 130 hex digits");
}

static bool read_proof(const char *token, const char *certificate, fa_identity *identity, fa_error *err)
{
    identity->kind = token ? FA_BY_TOKEN : FA_BY_CERTIFICATE;
    return (!token != !certificate &&
            read_hex(token ? token : certificate, identity->proof.bytes, sizeof identity->proof.bytes)) ||
           fa_fail(err, FA_INVALID, "expected token_sha256 or certificate_sha256, as 64 hex digits");
}

static bool read_identity(json_t *json, fa_identity *identity, fa_error *err)
{
    int format;
    int is_relay = 0;
    json_int_t expires = 0;
    const char *name;
    const char *role;
    const char *token = NULL;
    const char *certificate = NULL;
    if (json_unpack(json, "{si ss ss s?b s?s s?s s?I}", "format", &format, "name", &name, "role", &role,
                    "relay", &is_relay, "token_sha256", &token, "certificate_sha256", &certificate, "expires",
                    &expires) != 0 ||
        format != FORMAT) {
        return fa_fail(err, FA_INVALID, "expected a JSON object of format %d, with a name and a role",
                       FORMAT);
    }
    bool is_admin = strcmp(role, fa_role_name(FA_ROLE_ADMIN)) == 0;
    if (!is_admin && strcmp(role, fa_role_name(FA_ROLE_CLIENT)) != 0) {
        return fa_fail(err, FA_INVALID, "expected the role client or admin");
    }
    *identity = (fa_identity){.caller.role = is_admin ? FA_ROLE_ADMIN : FA_ROLE_CLIENT, .expires = expires};
    identity->caller.is_relay = is_relay;
    snprintf(identity->caller.name, sizeof identity->caller.name, "%s", name);
    return fa_check_client_name(name, err) && read_proof(token, certificate, identity, err) &&
           read_public_key(json, identity, err);
}

static bool check_place(const char *folder, const fa_path *path, const fa_identity *identity, fa_error *err)
{
    fa_path own = fa_identity_path(folder, identity->caller.name);
    return strcmp(own.text, path->text) == 0 ||
           fa_fail(err, FA_INVALID, "the file for '%s' must be %s", identity->caller.name, own.text);
}

bool fa_identity_load(const char *folder, const char *file, fa_identity *identity, fa_error *err)
{
    fa_path path = fa_path_of("%s/%s", folder, file);
    char *text = fa_secret_load(path.text, err);
    if (!text) {
        return false;
    }
    json_t *json = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    bool ok = read_identity(json, identity, err) && check_place(folder, &path, identity, err);
    json_decref(json);
    fa_secret_free(text);
    return ok || fa_fail_within(err, "%s", path.text);
}

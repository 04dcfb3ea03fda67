#include "server/daemon/authority/enrollment.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "rpc/address.h"
#include "server/api/access/identity_table.h"
#include "server/daemon/authority/federation.h"

enum {
    FORMAT_WITH_SECRET = 1,
    FORMAT_WITHOUT_KEY = 2, /* which an older client knows that it cannot read */
};

int fa_folder_lock(const char *folder, fa_error *err)
{
    int fd = fa_fs_make_directory(folder, err) ? fa_fs_open(folder, O_RDONLY | O_DIRECTORY, err) : -1;
    if (fd >= 0) {
        flock(fd, LOCK_EX); /* a file system with no locks is no reason to refuse */
    }
    return fd;
}

/* ---- The credentials file */

/* Takes `text`, which is NULL after a failure that `err` has. */
static bool put(json_t *credentials, const char *key, char *text, fa_error *err)
{
    bool ok = text && (json_object_set_new(credentials, key, json_string(text)) == 0 ||
                       fa_fail(err, FA_INVALID, "the %s is not UTF-8 text", key));
    fa_secret_free(text);
    return ok;
}

static bool put_copy(json_t *credentials, const char *key, const char *text, fa_error *err)
{
    char *copy = strdup(text);
    return copy ? put(credentials, key, copy, err) : fa_fail_memory(err);
}

static bool put_server(json_t *credentials, const fa_enrollment *options, fa_error *err)
{
    if (options->server) {
        return fa_address_check(options->server, err) &&
               put_copy(credentials, "server", options->server, err);
    }
    char *address = fa_secret_load(fa_federation_path(options->folder, FA_ADDRESS_FILE).text, err);
    if (!address) {
        return fa_fail_within(err,
                              "name the folder that `fedagg init` made with --dir, or else give --server");
    }
    address[strcspn(address, "\r\n")] = '\0';
    bool ok = fa_address_check(address, err) && put_copy(credentials, "server", address, err);
    fa_secret_free(address);
    return ok;
}

/* The text goes to another party, so a bundle that also holds a key must not pass. */
static bool put_ca(json_t *credentials, const fa_enrollment *options, fa_error *err)
{
    fa_path own = fa_federation_path(options->folder, FA_CA_FILE);
    if (options->plaintext ||
        (options->ca ? strcmp(options->ca, FA_SYSTEM_CA) == 0 : !fa_path_is_taken(own.text))) {
        return true;
    }
    const char *path = options->ca ? options->ca : own.text;
    char *pem = fa_secret_load(path, err);
    if (pem && (!strstr(pem, "BEGIN CERTIFICATE") || strstr(pem, "PRIVATE KEY"))) {
        fa_secret_free(pem);
        return fa_fail(err, FA_INVALID, "%s: expected certificates in PEM, and no key", path);
    }
    return put(credentials, "ca", pem, err);
}

static bool put_token(json_t *credentials, fa_identity *identity, fa_error *err)
{
    fa_token token;
    identity->kind = FA_BY_TOKEN;
    return fa_token_make(&token, err) && fa_token_proof(token.text, &identity->proof, err) &&
           put_copy(credentials, "token", token.text, err);
}

static bool identify_by(const X509 *certificate, fa_identity *identity, fa_error *err)
{
    identity->kind = FA_BY_CERTIFICATE;
    identity->expires = fa_x509_expiry(certificate);
    fa_error ignored; /* TLS takes other kinds of key too */
    identity->has_public_key =
        fa_signing_key_of(X509_get0_pubkey(certificate), &identity->public_key, &ignored);
    return fa_x509_proof(certificate, &identity->proof, err);
}

static bool put_certificate(json_t *credentials, const fa_enrollment *options, fa_identity *identity,
                            fa_error *err)
{
    fa_keypair authority = {0};
    fa_keypair holder = {.key = options->request ? options->request->key : NULL};
    if (holder.key) {
        EVP_PKEY_up_ref(holder.key);
    }
    identity->key_was_issued = !options->request;
    bool ok =
        (fa_federation_authority(options->folder, &authority, err) ||
         fa_fail_within(err, "without --token or --certificate, this needs the folder's authority")) &&
        fa_keypair_certify(&holder, &authority,
                           &(fa_certificate_options){FA_FOR_CLIENT, options->name, options->days}, err) &&
        identify_by(holder.certificate, identity, err) &&
        put(credentials, "certificate", fa_x509_pem(holder.certificate, err), err) &&
        (options->request || put(credentials, "key", fa_key_pem(holder.key, err), err));
    fa_keypair_clear(&holder);
    fa_keypair_clear(&authority);
    return ok;
}

static char *issue(const fa_enrollment *options, fa_identity *identity, fa_error *err)
{
    int format = options->request ? FORMAT_WITHOUT_KEY : FORMAT_WITH_SECRET;
    json_t *credentials = json_pack("{si ss ss sb}", "format", format, "name", options->name, "role",
                                    fa_role_name(identity->caller.role), "tls", !options->plaintext);
    bool ok = (credentials || fa_fail_memory(err)) && put_server(credentials, options, err) &&
              put_ca(credentials, options, err) &&
              (options->token ? put_token(credentials, identity, err)
                              : put_certificate(credentials, options, identity, err));
    char *text = ok ? json_dumps(credentials, JSON_INDENT(2)) : NULL;
    if (ok && !text) {
        fa_fail_memory(err);
    }
    json_decref(credentials);
    return text;
}

/* ---- Enrolling */

static bool check_new(const fa_enrollment *options, fa_error *err)
{
    if (fa_path_is_taken(fa_identity_path(options->identities, options->name).text)) {
        return fa_fail(
            err, FA_INVALID,
            "'%s' is enrolled already; --replace gives it new credentials, and ends the old ones%s",
            options->name,
            options->relay ? "; --keep-credentials makes it a relay with those that it has" : "");
    }
    return options->certificate || !fa_path_is_taken(options->out) ||
           fa_fail(err, FA_INVALID, "%s exists; choose another with --out, or add --replace", options->out);
}

/* Under two names, a certificate would outlive the revocation of one. */
static bool check_unshared(const char *identities, const fa_identity *identity, fa_error *err)
{
    fa_identity_table table = {0};
    bool ok = fa_identity_table_add_folder(&table, identities, false, err);
    fa_identity_table_sort(&table);
    const fa_identity *other = fa_identity_table_find(&table, identity->kind, &identity->proof);
    ok = ok && (!other || strcmp(other->caller.name, identity->caller.name) == 0 ||
                fa_fail(err, FA_INVALID, "that certificate is enrolled as '%s'", other->caller.name));
    fa_identity_table_clear(&table);
    return ok;
}

/* A group refuses two sites that sign with one key. */
static bool check_key_unshared(const char *identities, const fa_identity *identity, fa_error *err)
{
    fa_identity_table table = {0};
    bool ok = fa_identity_table_add_folder(&table, identities, false, err);
    for (size_t i = 0; ok && i < table.count; i++) {
        const fa_identity *other = &table.identities[i];
        ok = memcmp(&other->public_key, &identity->public_key, sizeof other->public_key) != 0 ||
             strcmp(other->caller.name, identity->caller.name) == 0 ||
             fa_fail(err, FA_INVALID, "that key is enrolled as '%s'", other->caller.name);
    }
    fa_identity_table_clear(&table);
    return ok;
}

static bool save_credentials(const fa_enrollment *options, const fa_identity *identity, const char *text,
                             fa_error *err)
{
    return options->request ? check_key_unshared(options->identities, identity, err) &&
                                  fa_public_save(options->out, text, err)
                            : fa_secret_save(options->out, text, err);
}

static bool adopt_certificate(const fa_enrollment *options, fa_identity *identity, fa_error *err)
{
    X509 *certificate = fa_x509_load(options->certificate, err);
    bool ok = certificate && identify_by(certificate, identity, err) &&
              check_unshared(options->identities, identity, err);
    X509_free(certificate);
    return ok;
}

/* The identity is saved last, so that a failure locks nobody out. */
bool fa_enroll(const fa_enrollment *enrollment, fa_error *err)
{
    fa_identity identity = {.caller.role = enrollment->admin ? FA_ROLE_ADMIN : FA_ROLE_CLIENT};
    identity.caller.is_relay = enrollment->relay;
    snprintf(identity.caller.name, sizeof identity.caller.name, "%s", enrollment->name);
    if (!fa_check_client_name(enrollment->name, err)) {
        return false;
    }
    char *credentials = enrollment->certificate ? NULL : issue(enrollment, &identity, err);
    int lock = credentials || enrollment->certificate ? fa_folder_lock(enrollment->identities, err) : -1;
    bool ok = lock >= 0 && (enrollment->replace || check_new(enrollment, err)) &&
              (credentials ? save_credentials(enrollment, &identity, credentials, err)
                           : adopt_certificate(enrollment, &identity, err)) &&
              fa_identity_save(enrollment->identities, &identity, err);
    fa_fs_close(lock);
    fa_secret_free(credentials);
    return ok;
}

static bool load_client(const char *identities, const char *name, fa_identity *identity, fa_error *err)
{
    if (!fa_path_is_taken(fa_identity_path(identities, name).text)) {
        return fa_fail(err, FA_NOT_FOUND, "'%s' is not enrolled in %s", name, identities);
    }
    fa_path file = fa_path_of("%s" FA_IDENTITY_SUFFIX, fa_identity_stem(name).text);
    return fa_identity_load(identities, file.text, identity, err) &&
           (identity->caller.role == FA_ROLE_CLIENT ||
            fa_fail(err, FA_INVALID, "'%s' is an admin; only --replace can change that", name));
}

bool fa_enroll_set_relay(const char *identities, const char *name, bool is_relay, fa_error *err)
{
    fa_identity identity;
    int lock = fa_check_client_name(name, err) ? fa_folder_lock(identities, err) : -1;
    bool ok = lock >= 0 && load_client(identities, name, &identity, err);
    identity.caller.is_relay = is_relay;
    ok = ok && fa_identity_save(identities, &identity, err);
    fa_fs_close(lock);
    return ok;
}

bool fa_revoke(const char *identities, const char *name, fa_error *err)
{
    if (!fa_check_client_name(name, err)) {
        return false;
    }
    fa_path path = fa_identity_path(identities, name);
    if (unlink(path.text) == 0) {
        return fa_fs_sync_directory(identities, err);
    }
    return errno == ENOENT ? fa_fail(err, FA_NOT_FOUND, "'%s' is not enrolled in %s", name, identities)
                           : fa_fail_errno(err, "cannot remove %s", path.text);
}

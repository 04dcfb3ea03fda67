#include "server/daemon/authority/request.h"

#include <openssl/pem.h>
#include <string.h>
#include <unistd.h>

#include "secure/signature.h"
#include "server/model/update_meta.h"

/* ---- At the site */

static char *make_request(const char *name, EVP_PKEY *key, fa_error *err)
{
    X509_REQ *request = X509_REQ_new();
    BIO *pem = BIO_new(BIO_s_mem());
    bool is_written = request && pem && fa_x509_name_set(X509_REQ_get_subject_name(request), name) &&
                      X509_REQ_set_pubkey(request, key) && X509_REQ_sign(request, key, EVP_sha256()) > 0 &&
                      PEM_write_bio_X509_REQ(pem, request);
    X509_REQ_free(request);
    return fa_pem_take_text(pem, is_written, err);
}

static bool check_absent(const char *path, fa_error *err)
{
    return !fa_path_is_taken(path) ||
           fa_fail(err, FA_INVALID,
                   "%s exists, and keygen overwrites nothing; move it away to make a new key", path);
}

static bool save_both(const char *key_path, const char *key, const char *request_path, const char *request,
                      fa_error *err)
{
    if (!fa_secret_save(key_path, key, err)) {
        return false;
    }
    if (!fa_public_save(request_path, request, err)) {
        unlink(key_path);
        return false;
    }
    return true;
}

bool fa_key_request_create(const char *name, const char *key_path, const char *request_path, fa_error *err)
{
    if (!fa_check_client_name(name, err) || !check_absent(key_path, err) ||
        !check_absent(request_path, err)) {
        return false;
    }
    EVP_PKEY *key = EVP_EC_gen("P-256");
    if (!key) {
        return fa_fail(err, FA_IO, "OpenSSL cannot make a P-256 key");
    }
    char *key_pem = fa_key_pem(key, err);
    char *request_pem = key_pem ? make_request(name, key, err) : NULL;
    bool ok = request_pem && save_both(key_path, key_pem, request_path, request_pem, err);
    fa_secret_free(request_pem);
    fa_secret_free(key_pem);
    EVP_PKEY_free(key);
    return ok;
}

/* ---- At the server */

static X509_REQ *parse(const char *text, fa_error *err)
{
    if (strstr(text, "PRIVATE KEY")) {
        fa_fail(
            err, FA_INVALID,
            "this holds a private key, which must not leave its site; the site should run `fedagg keygen` "
            "again, and send only the " FA_REQUEST_SUFFIX " file");
        return NULL;
    }
    BIO *pem = BIO_new_mem_buf(text, -1);
    X509_REQ *request = pem ? PEM_read_bio_X509_REQ(pem, NULL, NULL, "") : NULL;
    BIO_free(pem);
    if (!request) {
        fa_fail(err, FA_INVALID, "expected a certificate request in PEM, such as `fedagg keygen` makes");
    }
    return request;
}

static bool take_key(fa_key_request *request, X509_REQ *parsed, fa_error *err)
{
    fa_signing_key point;
    request->key = X509_REQ_get_pubkey(parsed);
    if (!fa_signing_key_of(request->key, &point, err)) {
        return fa_fail(err, FA_INVALID, "expected a P-256 key, such as `fedagg keygen` makes");
    }
    return X509_REQ_verify(parsed, request->key) == 1 ||
           fa_fail(err, FA_INVALID, "the request is not signed by its own key, so it has been changed");
}

static bool take_name(fa_key_request *request, const X509_NAME *subject, fa_error *err)
{
    int place = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (place < 0 || X509_NAME_get_index_by_NID(subject, NID_commonName, place) >= 0) {
        return fa_fail(err, FA_INVALID, "expected one common name, which is the site's name");
    }
    unsigned char *text = NULL;
    int length = ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, place)));
    const char *name = (const char *)text;
    bool ok = (length > 0 && strlen(name) == (size_t)length)
                  ? fa_check_client_name(name, err)
                  : fa_fail(err, FA_BAD_NAME, "the common name is empty, or is not text");
    if (ok) {
        memcpy(request->name, name, (size_t)length);
    }
    OPENSSL_free(text);
    return ok;
}

bool fa_key_request_load(fa_key_request *request, const char *path, fa_error *err)
{
    *request = (fa_key_request){0};
    char *text = fa_secret_load(path, err);
    if (!text) {
        return false;
    }
    X509_REQ *parsed = parse(text, err);
    bool ok = parsed && take_key(request, parsed, err) &&
              take_name(request, X509_REQ_get_subject_name(parsed), err);
    X509_REQ_free(parsed);
    fa_secret_free(text);
    return ok || fa_fail_within(err, "%s", path);
}

void fa_key_request_clear(fa_key_request *request)
{
    EVP_PKEY_free(request->key);
    *request = (fa_key_request){0};
}

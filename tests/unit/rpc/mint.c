#include "tests/unit/rpc/mint.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "tests/unit/unit.h"

static void extend(X509 *certificate, int nid, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, nid, value);
    assert_true(X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

static void sign(X509 *certificate, const minted *issuer)
{
    BIO *text = BIO_new(BIO_s_mem());
    BIO_puts(text, issuer->key);
    BIO_puts(text, issuer->certificate);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, NULL, NULL);
    X509 *parent = PEM_read_bio_X509(text, NULL, NULL, NULL);
    X509_set_issuer_name(certificate, X509_get_subject_name(parent ? parent : certificate));
    assert_true(X509_sign(certificate, key, EVP_sha256()));
    X509_free(parent);
    EVP_PKEY_free(key);
    BIO_free(text);
}

minted mint(const minted *issuer, const char *name, const char *hosts, int days)
{
    minted made = {.is_root = !issuer};
    BIO *text = BIO_new(BIO_s_mem());
    EVP_PKEY *key = EVP_EC_gen("P-256");
    assert_true(PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL));
    BIO_read(text, made.key, sizeof made.key - 1);

    X509 *certificate = X509_new();
    X509_set_version(certificate, X509_VERSION_3);
    X509_set_pubkey(certificate, key);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8, (const uint8_t *)name,
                               -1, -1, 0);
    X509_time_adj_ex(X509_getm_notBefore(certificate), -10, 0, NULL);
    X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL);
    extend(certificate, hosts ? NID_subject_alt_name : NID_basic_constraints, hosts ? hosts : "CA:TRUE");
    sign(certificate, issuer ? issuer : &made);
    assert_true(PEM_write_bio_X509(text, certificate));
    if (issuer && !issuer->is_root) {
        BIO_puts(text, issuer->certificate);
    }
    BIO_read(text, made.certificate, sizeof made.certificate - 1);
    X509_free(certificate);
    EVP_PKEY_free(key);
    BIO_free(text);
    return made;
}

#include "server/daemon/authority/certificate.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "core/checked.h"

#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

enum {
    LONGEST_HOST = 253,
    SERIAL_BITS = 127,
    BACKDATED_DAYS = 1, /* for a site whose clock is behind */
};

static bool is_address(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

static bool is_host_name(const char *host)
{
    size_t length = strlen(host);
    return length <= LONGEST_HOST && strspn(host, HOST_LETTERS) == length &&
           strspn(host, "0123456789.") < length && !strchr(".-", host[0]) && host[length - 1] != '.' &&
           !strstr(host, "..");
}

bool fa_read_host(const char *text, void *field, fa_error *err)
{
    fa_text_list *hosts = field;
    if (!is_address(text) && !is_host_name(text)) {
        return fa_fail(err, FA_INVALID,
                       "expected a host name or an IP address, with no port or brackets, such as "
                       "fl.example.org, 192.0.2.7 or 2001:db8::7; got '%.100s'",
                       text);
    }
    if (hosts->count == FA_COUNT(hosts->items)) {
        return fa_fail(err, FA_INVALID, "expected at most %zu hosts", hosts->count);
    }
    hosts->items[hosts->count++] = text;
    return true;
}

/* ---- Issuing */

static bool add_host(GENERAL_NAMES *names, const char *host)
{
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, is_address(host) ? GEN_IPADD : GEN_DNS, host, 0);
    if (name && sk_GENERAL_NAME_push(names, name) > 0) {
        return true;
    }
    GENERAL_NAME_free(name);
    return false;
}

static bool add_hosts(X509 *certificate, const fa_certificate_options *options)
{
    static const char *const loopback[] = {"localhost", "127.0.0.1", "::1"};
    if (options->previous) {
        int place = X509_get_ext_by_NID(options->previous, NID_subject_alt_name, -1);
        return place >= 0 && X509_add_ext(certificate, X509_get_ext(options->previous, place), -1);
    }
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    bool ok = names != NULL;
    for (size_t i = 0; ok && i < options->hosts->count; i++) {
        ok = add_host(names, options->hosts->items[i]);
    }
    for (size_t i = 0; ok && i < FA_COUNT(loopback); i++) {
        ok = fa_text_list_has(options->hosts, loopback[i]) || add_host(names, loopback[i]);
    }
    ok = ok && X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, X509V3_ADD_DEFAULT) == 1;
    GENERAL_NAMES_free(names);
    return ok;
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
    bool ok = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return ok;
}

static bool add_purpose(X509 *certificate, X509 *issuer, const fa_certificate_options *options)
{
    if (options->purpose == FA_FOR_AUTHORITY) {
        return add_extension(certificate, issuer, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
               add_extension(certificate, issuer, NID_key_usage, "critical,keyCertSign,cRLSign");
    }
    bool is_server = options->purpose == FA_FOR_SERVER;
    return add_extension(certificate, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
           add_extension(certificate, issuer, NID_key_usage, "critical,digitalSignature") &&
           add_extension(certificate, issuer, NID_ext_key_usage, is_server ? "serverAuth" : "clientAuth") &&
           add_extension(certificate, issuer, NID_authority_key_identifier, "keyid") &&
           (!is_server || add_hosts(certificate, options));
}

static bool set_serial(X509 *certificate)
{
    BIGNUM *serial = BN_new();
    bool ok = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));
    BN_free(serial);
    return ok;
}

bool fa_x509_name_set(X509_NAME *subject, const char *name)
{
    return X509_NAME_add_entry_by_NID(subject, NID_commonName, V_ASN1_UTF8STRING, (const unsigned char *)name,
                                      -1, -1, 0) == 1;
}

static bool describe(X509 *certificate, EVP_PKEY *key, const fa_certificate_options *options)
{
    return X509_set_version(certificate, X509_VERSION_3) && set_serial(certificate) &&
           X509_set_pubkey(certificate, key) &&
           X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), (int)options->days, 0, NULL) &&
           fa_x509_name_set(X509_get_subject_name(certificate), options->name);
}

static bool fail_to_make(const char *name, fa_error *err)
{
    const char *reason = ERR_reason_error_string(ERR_get_error());
    return fa_fail(err, FA_IO, "cannot make a certificate for '%s': %s", name,
                   reason ? reason : "OpenSSL gives no reason");
}

bool fa_keypair_certify(fa_keypair *subject, const fa_keypair *issuer, const fa_certificate_options *options,
                        fa_error *err)
{
    subject->key = subject->key ? subject->key : EVP_EC_gen("P-256");
    X509 *made = subject->certificate = X509_new();
    if (subject->key && made && describe(made, subject->key, options) &&
        X509_set_issuer_name(made, X509_get_subject_name(issuer->certificate)) &&
        add_extension(made, issuer->certificate, NID_subject_key_identifier, "hash") &&
        add_purpose(made, issuer->certificate, options) && X509_sign(made, issuer->key, EVP_sha256()) > 0) {
        return true;
    }
    return fail_to_make(options->name, err);
}

void fa_keypair_clear(fa_keypair *pair)
{
    EVP_PKEY_free(pair->key);
    X509_free(pair->certificate);
    *pair = (fa_keypair){0};
}

/* ---- Name constraints (RFC 5280, section 4.2.1.10) */

static bool add_subtree(STACK_OF(GENERAL_SUBTREE) * subtrees, int type, const void *bytes, size_t size)
{
    GENERAL_SUBTREE *subtree = GENERAL_SUBTREE_new();
    ASN1_STRING *value =
        subtree ? ASN1_STRING_type_new(type == GEN_DNS ? V_ASN1_IA5STRING : V_ASN1_OCTET_STRING) : NULL;
    if (value) {
        GENERAL_NAME_set0_value(subtree->base, type, value);
    }
    if (value && ASN1_STRING_set(value, bytes, (int)size) && sk_GENERAL_SUBTREE_push(subtrees, subtree) > 0) {
        return true;
    }
    GENERAL_SUBTREE_free(subtree);
    return false;
}

/* An address is constrained by itself followed by a mask. */
static bool permit_address(NAME_CONSTRAINTS *constraints, const ASN1_OCTET_STRING *address)
{
    uint8_t masked[2 * sizeof(struct in6_addr)];
    size_t size = (size_t)ASN1_STRING_length(address);
    if (2 * size > sizeof masked) {
        return false;
    }
    memcpy(masked, ASN1_STRING_get0_data(address), size);
    memset(masked + size, UINT8_MAX, size);
    return add_subtree(constraints->permittedSubtrees, GEN_IPADD, masked, 2 * size);
}

static bool has_host_ending_in(const GENERAL_NAMES *hosts, const char *suffix)
{
    for (int i = 0; i < sk_GENERAL_NAME_num(hosts); i++) {
        const GENERAL_NAME *host = sk_GENERAL_NAME_value(hosts, i);
        const char *name = host->type == GEN_DNS ? (const char *)ASN1_STRING_get0_data(host->d.dNSName) : "";
        if (strlen(name) > strlen(suffix) && strcasecmp(name + strlen(name) - strlen(suffix), suffix) == 0) {
            return true;
        }
    }
    return false;
}

/* A permitted name covers its subdomains too, so those are excluded unless the server is also one of them. */
static bool permit_name(NAME_CONSTRAINTS *constraints, const ASN1_IA5STRING *host, const GENERAL_NAMES *hosts)
{
    char dotted[LONGEST_HOST + 2];
    snprintf(dotted, sizeof dotted, ".%s", (const char *)ASN1_STRING_get0_data(host));
    return add_subtree(constraints->permittedSubtrees, GEN_DNS, dotted + 1, strlen(dotted + 1)) &&
           (has_host_ending_in(hosts, dotted) ||
            add_subtree(constraints->excludedSubtrees, GEN_DNS, dotted, strlen(dotted)));
}

static bool add_constraints(X509 *root, const X509 *server)
{
    GENERAL_NAMES *hosts = X509_get_ext_d2i(server, NID_subject_alt_name, NULL, NULL);
    NAME_CONSTRAINTS *constraints = NAME_CONSTRAINTS_new();
    bool ok = hosts && constraints && (constraints->permittedSubtrees = sk_GENERAL_SUBTREE_new_null()) &&
              (constraints->excludedSubtrees = sk_GENERAL_SUBTREE_new_null());
    for (int i = 0; ok && i < sk_GENERAL_NAME_num(hosts); i++) {
        const GENERAL_NAME *host = sk_GENERAL_NAME_value(hosts, i);
        ok = (host->type != GEN_DNS || permit_name(constraints, host->d.dNSName, hosts)) &&
             (host->type != GEN_IPADD || permit_address(constraints, host->d.iPAddress));
    }
    ok = ok && X509_add1_ext_i2d(root, NID_name_constraints, constraints, 1, X509V3_ADD_REPLACE) == 1;
    NAME_CONSTRAINTS_free(constraints);
    GENERAL_NAMES_free(hosts);
    return ok;
}

X509 *fa_x509_constrain(const fa_keypair *authority, const X509 *server, fa_error *err)
{
    X509 *root = X509_dup(authority->certificate);
    if (root && set_serial(root) && add_constraints(root, server) &&
        add_extension(root, root, NID_ext_key_usage, "serverAuth") &&
        X509_sign(root, authority->key, EVP_sha256()) > 0) {
        return root;
    }
    X509_free(root);
    fail_to_make("browsers", err);
    return NULL;
}

/* ---- PEM */

static BIO *open_pem(const char *path, fa_error *err)
{
    char *text = fa_secret_load(path, err);
    BIO *pem = text ? BIO_new(BIO_s_mem()) : NULL;
    if (pem) {
        BIO_puts(pem, text);
    } else if (text) {
        fa_fail_memory(err);
    }
    fa_secret_free(text);
    return pem;
}

EVP_PKEY *fa_key_load(const char *path, fa_error *err)
{
    BIO *pem = open_pem(path, err);
    EVP_PKEY *key = pem ? PEM_read_bio_PrivateKey(pem, NULL, NULL, "") : NULL;
    if (key) {
        fa_secret_warn_if_exposed(path);
    } else if (pem) {
        fa_fail(err, FA_INVALID, "%s: expected a private key in PEM, with no passphrase", path);
    }
    BIO_free(pem);
    return key;
}

X509 *fa_x509_load(const char *path, fa_error *err)
{
    BIO *pem = open_pem(path, err);
    X509 *certificate = pem ? PEM_read_bio_X509(pem, NULL, NULL, "") : NULL;
    if (pem && !certificate) {
        fa_fail(err, FA_INVALID, "%s: expected a certificate in PEM", path);
    }
    BIO_free(pem);
    return certificate;
}

char *fa_pem_take_text(BIO *pem, bool written, fa_error *err)
{
    char *data = NULL;
    long size = written ? BIO_get_mem_data(pem, &data) : 0;
    char *text = size > 0 ? strndup(data, (size_t)size) : NULL;
    BIO_free(pem);
    if (!text) {
        fa_fail_memory(err);
    }
    return text;
}

char *fa_key_pem(const EVP_PKEY *key, fa_error *err)
{
    BIO *pem = BIO_new(BIO_s_mem());
    return fa_pem_take_text(pem, pem && PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL), err);
}

char *fa_x509_pem(const X509 *certificate, fa_error *err)
{
    BIO *pem = BIO_new(BIO_s_mem());
    return fa_pem_take_text(pem, pem && PEM_write_bio_X509(pem, certificate), err);
}

bool fa_x509_proof(const X509 *certificate, fa_proof *proof, fa_error *err)
{
    return X509_digest(certificate, EVP_sha256(), proof->bytes, NULL) == 1 || fa_fail_memory(err);
}

time_t fa_x509_expiry(const X509 *certificate)
{
    struct tm time;
    return ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &time) == 1 ? timegm(&time) : 0;
}

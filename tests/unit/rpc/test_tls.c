/* Who trusts whom, and what each is told when they do not. test_calls.c moves data over TLS. */
#include <openssl/pem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/unit/rpc/rig.h"
#include "tests/unit/unit.h"

static void present(fa_tls *tls, const minted *own, const minted *ca)
{
    fa_error err;
    const fa_tls_options options = {own ? own->certificate : NULL, own ? own->key : NULL,
                                    ca ? ca->certificate : NULL};
    assert_true(fa_tls_replace(tls, &options, &err));
}

static void connect_by(test_rig *rig, const char *host)
{
    char address[64];
    snprintf(address, sizeof address, "%s%s", host, strrchr(fa_rpc_server_address(rig->server), ':'));
    rig_connect(rig, address, 0);
}

static void assert_served(test_rig *rig, const char *host)
{
    record seen;
    connect_by(rig, host);
    rig_get_status(rig, &seen);
    assert_string_equal(seen.outcome.message, "");
    assert_int_equal(seen.messages, 1);
}

/* The rig gives up before any timeout could end the call, so this also shows that nothing waited for one. */
static void assert_refused(test_rig *rig, const char *host, const char *words)
{
    record seen;
    uint64_t opened = rig->opened;
    connect_by(rig, host);
    rig_get_status(rig, &seen);
    assert_contains(seen.outcome.message, words);
    assert_int_equal(seen.outcome.code, FA_UNAUTHENTICATED);
    assert_int_equal(rig->opened, opened);
}

static void a_host_must_be_among_the_certificates_names_or_addresses(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    minted by_name = mint(&rig->ca, "127.0.0.1", "DNS:localhost", 1);
    present(rig->server_tls, &by_name, NULL);
    assert_served(rig, "localhost");
    assert_refused(rig, "127.0.0.1", "certificate is not for the address 127.0.0.1");
    minted by_address = mint(&rig->ca, "server", "DNS:other.example,IP:127.0.0.1", 1);
    present(rig->server_tls, &by_address, NULL);
    assert_served(rig, "127.0.0.1");
    assert_refused(rig, "localhost", "certificate is not for the host name localhost");
}

static void an_ipv6_address_is_verified(void **state)
{
    test_rig *rig = *state;
    fa_error err;
    fa_rpc_server *trial = fa_rpc_server_create(&(fa_rpc_server_options){.listen = "[::1]:0"}, &err);
    if (!trial) {
        skip(); /* this machine has no IPv6 */
    }
    fa_rpc_server_free(trial);
    rig_serve(rig, (fa_rpc_server_options){.listen = "[::1]:0"});
    assert_refused(rig, "[::1]", "certificate is not for the address ::1");
    minted server = mint(&rig->ca, "server", "IP:::1", 1);
    present(rig->server_tls, &server, NULL);
    assert_served(rig, "[::1]");
}

static void a_server_needs_a_trusted_chain_that_is_in_date(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    minted middle = mint(&rig->ca, "intermediate", NULL, 1);
    minted chained = mint(&middle, "server", "IP:127.0.0.1", 1);
    present(rig->server_tls, &chained, NULL);
    assert_served(rig, "127.0.0.1");
    minted other = mint(NULL, "other CA", NULL, 1);
    present(rig->client_tls, NULL, &other);
    assert_refused(rig, "127.0.0.1", "the server's certificate is not signed by a trusted CA");
    minted expired = mint(&other, "server", "IP:127.0.0.1", -1);
    present(rig->server_tls, &expired, NULL);
    assert_refused(rig, "127.0.0.1", "the server's certificate has expired");
}

static void the_systems_cas_count_only_when_asked_for(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    char path[64];
    FILE *bundle = tmpfile();
    assert_non_null(bundle);
    fputs(rig->ca.certificate, bundle);
    fflush(bundle);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(bundle));
    setenv("SSL_CERT_FILE", path, 1);
    present(rig->client_tls, NULL, NULL);
    assert_served(rig, "127.0.0.1");
    minted other = mint(NULL, "other CA", NULL, 1);
    present(rig->client_tls, NULL, &other);
    assert_refused(rig, "127.0.0.1", "trusted CA");
    fa_error err;
    const fa_tls_options both = {.ca = other.certificate, .system_cas = true};
    assert_true(fa_tls_replace(rig->client_tls, &both, &err));
    assert_served(rig, "127.0.0.1");
    unsetenv("SSL_CERT_FILE");
    fclose(bundle);
}

static void plain_text_to_a_tls_port_is_told_so(void **state)
{
    test_rig *rig = *state;
    fa_tls_free(rig->client_tls);
    rig->client_tls = NULL;
    rig_serve(rig, (fa_rpc_server_options){0});
    assert_refused(rig, "127.0.0.1", "this port speaks TLS, but the client spoke plain text");
}

static void tls_to_a_plain_port_is_told_so(void **state)
{
    test_rig *rig = *state;
    fa_tls_free(rig->server_tls);
    rig->server_tls = NULL;
    rig_serve(rig, (fa_rpc_server_options){0});
    assert_refused(rig, "127.0.0.1", "the server does not speak TLS on this port");
}

static void assert_describes(const fa_certificate *described, const minted *source)
{
    BIO *text = BIO_new_mem_buf(source->certificate, -1);
    uint8_t *der;
    long size;
    uint8_t digest[32];
    assert_true(PEM_bytes_read_bio(&der, &size, NULL, "CERTIFICATE", text, NULL, NULL));
    assert_true(EVP_Digest(der, (size_t)size, digest, NULL, EVP_sha256(), NULL));
    assert_memory_equal(described->sha256, digest, sizeof digest);
    OPENSSL_free(der);
    BIO_free(text);
}

static void a_clients_certificate_is_optional_but_must_be_good(void **state)
{
    test_rig *rig = *state;
    rig->notes_caller = true;
    rig_serve(rig, (fa_rpc_server_options){0});
    assert_served(rig, "127.0.0.1");
    assert_string_equal(rig->caller.name, "");

    int64_t before = time(NULL);
    minted site = mint(&rig->ca, "größe", "DNS:site", 2);
    present(rig->client_tls, &site, &rig->ca);
    assert_served(rig, "127.0.0.1");
    assert_string_equal(rig->caller.name, "größe");
    assert_in_range(rig->caller.expires - 2 * 86400, before, time(NULL));
    assert_describes(&rig->caller, &site);

    minted expired = mint(&rig->ca, "site", "DNS:site", -1);
    present(rig->client_tls, &expired, &rig->ca);
    assert_refused(rig, "127.0.0.1", "the client's certificate has expired");
    minted namesake = mint(NULL, "CA", NULL, 1);
    minted stranger = mint(&namesake, "site", "DNS:site", 1);
    present(rig->client_tls, &stranger, &rig->ca);
    assert_refused(rig, "127.0.0.1", "the client's certificate is not signed by a trusted CA");
}

static void a_replacement_leaves_open_calls_alone(void **state)
{
    test_rig *rig = *state;
    rig->script.allowance = UINT64_MAX;
    rig_serve(rig, (fa_rpc_server_options){0});
    record client;
    fa_call *call = rig_start(rig, &fa_method_push, &client, 0);
    rig_await_count(rig, &rig->served.messages, 1);
    minted renewed = mint(NULL, "renewed", "IP:127.0.0.1", 1);
    present(rig->server_tls, &renewed, NULL);
    fa_call_send_bulk(call, rig->payload, FA_MIB);
    fa_call_end(call);
    rig_await(rig, &client.closed);
    assert_int_equal(client.outcome.code, FA_OK);
    assert_int_equal(rig->served.bulk, FA_MIB);
    assert_refused(rig, "127.0.0.1", "trusted CA");
    present(rig->client_tls, NULL, &renewed);
    assert_served(rig, "127.0.0.1");
}

static void a_bad_replacement_is_explained_and_changes_nothing(void **state)
{
    test_rig *rig = *state;
    minted good = mint(&rig->ca, "good", "IP:127.0.0.1", 1);
    minted cut = good;
    cut.certificate[200] = '\0';
    const struct {
        fa_tls_options options;
        const char *words;
    } cases[] = {
        {{good.certificate}, "both a certificate and its key"},
        {{good.key, good.key}, "the certificate is not PEM"},
        {{cut.certificate, good.key}, "the certificate cannot be used"},
        {{good.certificate, good.certificate}, "the key is not a private key"},
        {{good.certificate, rig->ca.key}, "the key does not belong to the certificate"},
        {{good.certificate, good.key, ""}, "the CA is not PEM"},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        fa_error err;
        assert_false(fa_tls_replace(rig->server_tls, &cases[i].options, &err));
        assert_int_equal(err.code, FA_INVALID);
        assert_contains(err.message, cases[i].words);
    }
    fa_certificate own;
    assert_true(fa_tls_own_certificate(rig->server_tls, &own));
    assert_string_equal(own.name, "server");
    assert_false(fa_tls_own_certificate(rig->client_tls, &own));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_tls_test(a_host_must_be_among_the_certificates_names_or_addresses),
        rig_tls_test(an_ipv6_address_is_verified),
        rig_tls_test(a_server_needs_a_trusted_chain_that_is_in_date),
        rig_tls_test(the_systems_cas_count_only_when_asked_for),
        rig_tls_test(plain_text_to_a_tls_port_is_told_so),
        rig_tls_test(tls_to_a_plain_port_is_told_so),
        rig_tls_test(a_clients_certificate_is_optional_but_must_be_good),
        rig_tls_test(a_replacement_leaves_open_calls_alone),
        rig_tls_test(a_bad_replacement_is_explained_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The files that carry sites' public keys. The input is a byte that picks the test, and then a list of peers,
 * a request to be enrolled in DER, or the same in PEM. */
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "clients/c/peers.h"
#include "core/fs.h"
#include "server/daemon/authority/request.h"
#include "server/model/update_meta.h"
#include "tests/fuzz/support/input.h"

/* Replaces the contents of the one file that this target uses. */
static fa_path write_file(const void *data, size_t size)
{
    static int fd = -1;
    fd = fd < 0 ? memfd_create("keys", 0) : fd;
    fa_error err = {0};
    fuzz_require_ok(fa_fs_truncate(fd, 0, &err) && fa_fs_write(fd, data, size, 0, &err), &err);
    return fa_path_of("/proc/self/fd/%d", fd);
}

static void check_round_trip(const fa_peers *peers)
{
    fa_error err = {0};
    fa_peers again = {0};
    char *text = fa_peers_json(peers, &err);
    fuzz_require_ok(text && fa_peers_read(&again, write_file(text, strlen(text)).text, &err), &err);
    fuzz_require(again.count == peers->count, "a list that is written again has the same sites");
    for (size_t i = 0; i < peers->count; i++) {
        const fa_signing_key *key = fa_peers_find(&again, peers->sites[i].name);
        fuzz_require(key && memcmp(key, &peers->sites[i].key, sizeof *key) == 0, "each site keeps its key");
    }
    fa_peers_clear(&again);
    free(text);
}

static void test_peers(fuzz_input input)
{
    fa_error err = {0};
    fa_peers peers;
    if (fa_peers_read(&peers, write_file(input.data, input.size).text, &err)) {
        check_round_trip(&peers);
    } else {
        fuzz_check_refusal(&err);
    }
    fa_peers_clear(&peers);
}

static void test_request(fuzz_input input)
{
    fa_error err = {0};
    fa_key_request request;
    if (fa_key_request_load(&request, write_file(input.data, input.size).text, &err)) {
        fuzz_require_ok(fa_check_client_name(request.name, &err), &err);
    } else {
        fuzz_check_refusal(&err);
    }
    fa_key_request_clear(&request);
}

static void test_request_in_der(fuzz_input input)
{
    BIO *pem = BIO_new(BIO_s_mem());
    fuzz_require(pem, "there is memory");
    PEM_write_bio(pem, PEM_STRING_X509_REQ, "", input.data, (long)input.size);
    char *text;
    size_t size = (size_t)BIO_get_mem_data(pem, &text);
    test_request((fuzz_input){(const uint8_t *)text, size});
    BIO_free(pem);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const tests[])(fuzz_input) = {test_peers, test_request_in_der, test_request};
    fuzz_input input = {data, size};
    size_t choice = fuzz_take_byte(&input) % 3;
    tests[choice](input);
    return 0;
}

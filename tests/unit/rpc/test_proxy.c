/* Which proxy is chosen, and what a client makes of its answers. The test itself plays the proxy. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "rpc/address.h"
#include "rpc/proxy.h"
#include "tests/unit/rpc/rig.h"
#include "tests/unit/unit.h"

static void loopback_and_what_no_proxy_lists_go_direct(void **state)
{
    (void)state;
    static const char *const direct[] = {"localhost:1", "127.0.0.2:1",  "[::1]:1",     "a.test:1",
                                         "x.A.test:1",  "10.127.0.1:1", "[fd00::5]:1", "b.test:7"};
    static const char *const proxied[] = {"xa.test:1", "10.128.0.1:1", "[fe00::5]:1", "b.test:8"};
    setenv("https_proxy", "proxy.test", 1);
    setenv("no_proxy", ".a.test, 10.0.0.0/9,fd00::/8,,b.test:7", 1);
    fa_proxy proxy;
    fa_error err;
    for (size_t i = 0; i < FA_COUNT(direct); i++) {
        assert_true(fa_proxy_choose(direct[i], &proxy, &err));
        assert_string_equal(proxy.address.text, "");
    }
    for (size_t i = 0; i < FA_COUNT(proxied); i++) {
        assert_true(fa_proxy_choose(proxied[i], &proxy, &err));
        assert_string_equal(proxy.address.text, "proxy.test:80");
    }
    setenv("https_proxy", "socks5://me:secret@proxy.test", 1);
    assert_false(fa_proxy_choose(proxied[0], &proxy, &err));
    assert_null(strstr(err.message, "secret"));
}

static void assert_answer_gives(test_rig *rig, const char *answer, fa_code code, const char *words)
{
    fa_error err;
    fa_name address;
    int listener = fa_address_listen("127.0.0.1:0", &address, &err);
    fa_error_set(&err, FA_OK, "http://Aladdin:open%%20sesame@%s/", address.text);
    setenv("https_proxy", err.message, 1);
    setenv("no_proxy", "other.test", 1);
    rig_connect(rig, "agg.test:7070", FA_SECOND);
    record client;
    rig_start(rig, &fa_method_status, &client, 0);
    int fd = -1;
    char request[512] = "";
    while (!client.closed && (fd < 0 || recv(fd, request, sizeof request - 1, MSG_DONTWAIT) <= 0)) {
        rig_run_for(rig, FA_MILLISECOND);
        fd = fd < 0 ? accept(listener, NULL, NULL) : fd;
    }
    assert_string_equal(request, "CONNECT agg.test:7070 HTTP/1.1\r\nHost: agg.test:7070\r\n"
                                 "Proxy-Authorization: Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==\r\n\r\n");
    assert_int_equal(write(fd, answer, strlen(answer)), strlen(answer));
    rig_await(rig, &client.closed);
    assert_contains(client.outcome.message, words);
    assert_contains(client.outcome.message, address.text);
    assert_null(strstr(client.outcome.message, "sesame"));
    assert_int_equal(client.outcome.code, code);
    close(fd);
    close(listener);
}

static void a_failure_names_its_hop(void **state)
{
    assert_answer_gives(*state, "HTTP/1.1 407 No\r\n\r\n", FA_UNAUTHENTICATED, "refused, with status 407");
    assert_answer_gives(*state, "HTTP/1.1 503 No\r\n\r\n", FA_UNAVAILABLE, "cannot reach the server");
    assert_answer_gives(*state, "SSH-2.0\r\n", FA_UNAUTHENTICATED, "did not answer as an HTTP proxy");
    assert_answer_gives(*state, "HTTP/1.1 2", FA_UNAVAILABLE, "did not answer in time");
    assert_answer_gives(*state, "HTTP/1.1 200 OK\r\n\r\nplain", FA_UNAUTHENTICATED, "does not speak TLS");
    assert_answer_gives(*state, "HTTP/1.1 200 OK\r\n\r\n", FA_UNAVAILABLE, "no TLS handshake within");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loopback_and_what_no_proxy_lists_go_direct),
        rig_tls_test(a_failure_names_its_hop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

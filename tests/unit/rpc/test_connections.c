/* Time limits, lost and stale connections, a full server, and stopping. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "rpc/address.h"
#include "tests/unit/rpc/rig.h"
#include "tests/unit/unit.h"

static const uint64_t brief = 200 * FA_MILLISECOND;

static void await_connections(test_rig *rig, size_t count)
{
    for (int i = 0; fa_rpc_server_connections(rig->server) != count; i++) {
        assert_true(i < 30000);
        usleep(1000);
    }
}

static fa_channel *another_channel(test_rig *rig)
{
    fa_error err;
    fa_channel *channel = fa_channel_create(
        rig->loop, &(fa_channel_options){fa_rpc_server_address(rig->server), .tls = rig->client_tls}, &err);
    assert_non_null(channel);
    return channel;
}

static void a_deadline_is_sent_and_kept_by_both_ends(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    record client;
    rig_start(rig, &fa_method_wait, &client, FA_SECOND);
    rig_await_count(rig, &client.messages, 1);
    rig_await_asleep(&rig->served.closed);
    assert_int_equal(rig->served.outcome.code, FA_TIMEOUT);
    rig_await(rig, &client.closed);
    assert_int_equal(client.outcome.code, FA_TIMEOUT);
    assert_contains(client.outcome.message, "deadline");
}

static void a_trickling_upload_lives_and_a_frozen_one_does_not(void **state)
{
    test_rig *rig = *state;
    rig->script.allowance = UINT64_MAX;
    rig_serve(rig, (fa_rpc_server_options){.idle_timeout = FA_SECOND / 2});
    record client;
    fa_call *call = rig_start(rig, &fa_method_push, &client, 0);
    for (uint64_t i = 0; i < 60; i++) {
        assert_false(client.closed);
        fa_call_send_bulk(call, rig->payload + i, 1);
        rig_run_for(rig, 20 * FA_MILLISECOND);
    }
    rig_await(rig, &client.closed);
    rig_await(rig, &rig->served.closed);
    assert_int_equal(rig->served.bulk, 60);
    assert_int_equal(rig->served.outcome.code, FA_TIMEOUT);
    assert_int_equal(client.outcome.code, FA_TIMEOUT);
}

static void a_quiet_call_lives_while_pings_are_answered(void **state)
{
    test_rig *rig = *state;
    rig->script.patient = true;
    rig_serve(rig, (fa_rpc_server_options){.idle_timeout = brief / 2});
    rig_connect(rig, fa_rpc_server_address(rig->server), 60 * FA_SECOND);
    record client;
    rig_start(rig, &fa_method_push, &client, 0);
    rig_run_for(rig, 6 * brief);
    assert_false(client.closed);

    rig_await_asleep(&rig->served.closed);
    assert_int_equal(rig->served.outcome.code, FA_UNAVAILABLE);
    assert_contains(rig->served.outcome.message, "keepalive");
    rig_await(rig, &client.closed);
    assert_int_equal(client.outcome.code, FA_UNAVAILABLE);
}

static void a_download_that_is_not_read_times_out(void **state)
{
    test_rig *rig = *state;
    rig->script = (rig_script){.size = PAYLOAD_SIZE};
    rig_serve(rig, (fa_rpc_server_options){.idle_timeout = FA_SECOND / 2});
    record client;
    rig_start(rig, &fa_method_pull, &client, 0);
    rig_await_count(rig, &client.messages, 1);
    rig_await_asleep(&rig->served.closed);
    assert_int_equal(rig->served.outcome.code, FA_TIMEOUT);
    rig_await(rig, &client.closed);
    assert_int_not_equal(client.outcome.code, FA_OK);
    assert_false(client.wrong_bytes);
}

static void a_client_whose_loop_sleeps_blames_nobody(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    rig_connect(rig, fa_rpc_server_address(rig->server), 2 * brief);
    record waiting;
    record client;
    rig_start(rig, &fa_method_wait, &waiting, 0);
    rig_await_count(rig, &waiting.messages, 1);
    sleep(1);
    rig_run_for(rig, 4 * brief);
    assert_int_equal(rig_get_status(rig, &client), FA_OK);
    assert_false(waiting.closed);

    fa_channel_free(rig->channel);
    rig->channel = NULL;
    assert_true(waiting.closed);
    assert_int_equal(waiting.outcome.code, FA_CANCELLED);
}

static void the_first_call_after_a_restart_succeeds(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    record client;
    assert_int_equal(rig_get_status(rig, &client), FA_OK);
    fa_name address;
    snprintf(address.text, sizeof address.text, "%s", fa_rpc_server_address(rig->server));
    fa_rpc_server_free(rig->server);
    rig_serve(rig, (fa_rpc_server_options){.listen = address.text});
    assert_int_equal(rig_get_status(rig, &client), FA_OK);
}

static int listen_only(test_rig *rig, fa_name *address, uint64_t idle_timeout)
{
    fa_error err;
    int listener = fa_address_listen("127.0.0.1:0", address, &err);
    assert_true(listener >= 0);
    rig_connect(rig, address->text, idle_timeout);
    return listener;
}

static int accept_from(test_rig *rig, int listener)
{
    for (int i = 0; poll(&(struct pollfd){listener, POLLIN}, 1, 0) == 0; i++) {
        assert_true(i < 30000);
        rig_run_for(rig, FA_MILLISECOND);
    }
    return accept(listener, NULL, NULL);
}

static void assert_unavailable(test_rig *rig, record *client, const char *address, const char *cause)
{
    rig_await(rig, &client->closed);
    assert_int_equal(client->outcome.code, FA_UNAVAILABLE);
    assert_contains(client->outcome.message, address);
    assert_contains(client->outcome.message, cause);
}

static void a_closed_port_is_named(void **state)
{
    test_rig *rig = *state;
    fa_name address;
    close(listen_only(rig, &address, 0));
    record client;
    rig_start(rig, &fa_method_status, &client, 0);
    assert_unavailable(rig, &client, address.text, "connection refused");
}

static void a_silent_port_and_a_web_server_are_not_grpc(void **state)
{
    static const char page[] = "HTTP/1.1 400 Bad Request\r\n\r\n";
    test_rig *rig = *state;
    fa_name address;
    int listener = listen_only(rig, &address, brief);
    record client;
    for (size_t said = 0; said < sizeof page; said += sizeof page - 1) {
        rig_start(rig, &fa_method_status, &client, 0);
        int peer = accept_from(rig, listener);
        assert_int_equal(write(peer, page, said), said);
        assert_unavailable(rig, &client, address.text, "did not answer as a gRPC server");
        close(peer);
    }
    close(listener);
}

static const uint8_t empty_settings[9] = {0, 0, 0, 4};

static void a_server_that_freezes_fails_its_keepalive(void **state)
{
    test_rig *rig = *state;
    fa_name address;
    int listener = listen_only(rig, &address, 2 * brief);
    record client;
    rig_start(rig, &fa_method_wait, &client, 0);
    int peer = accept_from(rig, listener);
    assert_int_equal(write(peer, empty_settings, sizeof empty_settings), sizeof empty_settings);
    assert_unavailable(rig, &client, address.text, "keepalive");
    close(peer);
    close(listener);
}

static void writing_to_a_closed_connection_raises_no_signal(void **state)
{
    test_rig *rig = *state;
    signal(SIGPIPE, SIG_DFL);
    fa_name address;
    int listener = listen_only(rig, &address, 0);
    for (bulk_source source = FROM_MEMORY; source <= FROM_FILE; source++) {
        record client;
        fa_call *call = rig_start(rig, &fa_method_push, &client, 0);
        int peer = accept_from(rig, listener);
        char request[4096];
        rig_run_for(rig, brief / 4);
        assert_true(read(peer, request, sizeof request) > 0);
        rig_send_bulk(rig, call, source, 0, FA_MIB);
        close(peer);
        assert_unavailable(rig, &client, address.text, "the connection was");
    }
    close(listener);
}

static void a_name_is_tried_at_each_of_its_addresses(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    /* With no host, the resolver gives IPv6's loopback address and then IPv4's. */
    rig_connect(rig, strchr(fa_rpc_server_address(rig->server), ':'), 0);
    record client;
    assert_int_equal(rig_get_status(rig, &client), FA_OK);
}

static void connections_are_spread_evenly_over_the_loops(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){.loops = 2});
    fa_channel *channels[8];
    struct event_base *loops[FA_COUNT(channels)];
    size_t on_first = 0;
    for (size_t i = 0; i < FA_COUNT(channels); i++) {
        record client;
        channels[i] = another_channel(rig);
        rig_start_on(channels[i], &fa_method_status, &client, 0);
        rig_await(rig, &client.closed);
        loops[i] = rig->last_loop;
        on_first += loops[i] == loops[0];
    }
    assert_int_equal(on_first, FA_COUNT(channels) / 2);
    for (size_t i = 0; i < FA_COUNT(channels); i++) {
        fa_channel_free(channels[i]);
    }
}

static void a_full_server_sheds_idle_connections(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){.max_connections = 8});
    fa_channel *channels[40];
    static record clients[FA_COUNT(channels)];
    for (size_t i = 0; i < FA_COUNT(channels); i++) {
        channels[i] = another_channel(rig);
        rig_start_on(channels[i], &fa_method_status, &clients[i], 0);
    }
    for (size_t i = 0; i < FA_COUNT(channels); i++) {
        rig_await(rig, &clients[i].closed);
        assert_int_equal(clients[i].outcome.code, FA_OK);
        assert_true(fa_rpc_server_connections(rig->server) <= 8);
    }
    for (size_t i = 0; i < FA_COUNT(channels); i++) {
        fa_channel_free(channels[i]);
    }
    await_connections(rig, 0);
}

static void a_client_that_only_waits_makes_way(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){.max_connections = 1});
    fa_channel *first = another_channel(rig);
    record waiting;
    record client;
    rig_start_on(first, &fa_method_wait, &waiting, 0);
    rig_await_count(rig, &waiting.messages, 1);
    assert_int_equal(rig_get_status(rig, &client), FA_OK);
    rig_await(rig, &waiting.closed);
    assert_int_equal(waiting.outcome.code, FA_BUSY);
    fa_channel_free(first);
}

static void *drain(void *server)
{
    fa_rpc_server_drain(server, 60 * FA_SECOND);
    return NULL;
}

static void draining_lets_a_download_finish(void **state)
{
    test_rig *rig = *state;
    rig->script = (rig_script){.size = PAYLOAD_SIZE};
    rig_serve(rig, (fa_rpc_server_options){0});
    record client;
    rig_start(rig, &fa_method_pull, &client, 0);
    rig_await_count(rig, &client.messages, 1);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, drain, rig->server), 0);
    usleep(50000);
    rig_await(rig, &client.closed);
    pthread_join(thread, NULL);
    assert_int_equal(client.outcome.code, FA_OK);
    assert_int_equal(client.bulk, PAYLOAD_SIZE);
    assert_int_equal(rig_get_status(rig, &client), FA_UNAVAILABLE);
}

static void draining_ends_the_calls_that_outlast_its_grace(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    record client;
    rig_start(rig, &fa_method_wait, &client, 0);
    rig_await_count(rig, &client.messages, 1);
    fa_rpc_server_drain(rig->server, brief / 4);
    assert_true(rig->served.closed);
    assert_int_equal(rig->served.outcome.code, FA_UNAVAILABLE);
    assert_unavailable(rig, &client, "", "the server is stopping");
}

static void a_taken_port_is_known_before_the_start(void **state)
{
    test_rig *rig = *state;
    fa_error err;
    rig->server = fa_rpc_server_create(&(fa_rpc_server_options){.listen = "127.0.0.1:0"}, &err);
    assert_non_null(rig->server);
    assert_null(fa_rpc_server_create(&(fa_rpc_server_options){fa_rpc_server_address(rig->server)}, &err));
    assert_contains(err.message, "already in use");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(a_deadline_is_sent_and_kept_by_both_ends),
        rig_test(a_trickling_upload_lives_and_a_frozen_one_does_not),
        rig_test(a_quiet_call_lives_while_pings_are_answered),
        rig_test(a_download_that_is_not_read_times_out),
        rig_test(a_client_whose_loop_sleeps_blames_nobody),
        rig_test(the_first_call_after_a_restart_succeeds),
        rig_test(a_closed_port_is_named),
        rig_test(a_silent_port_and_a_web_server_are_not_grpc),
        rig_test(a_server_that_freezes_fails_its_keepalive),
        rig_test(writing_to_a_closed_connection_raises_no_signal),
        rig_test(a_name_is_tried_at_each_of_its_addresses),
        rig_test(connections_are_spread_evenly_over_the_loops),
        rig_test(a_full_server_sheds_idle_connections),
        rig_test(a_client_that_only_waits_makes_way),
        rig_test(draining_lets_a_download_finish),
        rig_test(draining_ends_the_calls_that_outlast_its_grace),
        rig_test(a_taken_port_is_known_before_the_start),
        rig_tls_test(a_download_that_is_not_read_times_out),
        rig_tls_test(writing_to_a_closed_connection_raises_no_signal),
        rig_tls_test(a_full_server_sheds_idle_connections),
        rig_tls_test(draining_lets_a_download_finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

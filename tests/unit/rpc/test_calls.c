/* Calls between our channel and our server: transfers, flow control and the ways in which a call ends. */
#include <stdlib.h>

#include "rpc/bounds.h"
#include "tests/unit/rpc/rig.h"
#include "tests/unit/unit.h"

static const uint64_t sizes[] = {0, 1, 127, 128, 2049, 65536, FA_MIB - 1, FA_MIB, FA_MIB + 1, 5 * FA_MIB + 3};

static void assert_transferred(test_rig *rig, record *client, const record *receiver, uint64_t size)
{
    rig_await(rig, &client->closed);
    rig_await(rig, &rig->served.closed);
    assert_string_equal(client->outcome.message, "");
    assert_int_equal(client->outcome.code, FA_OK);
    assert_int_equal(rig->served.outcome.code, FA_OK);
    assert_int_equal(receiver->bulk, size);
    assert_false(receiver->wrong_bytes);
    assert_int_equal(client->messages, 1);
    assert_int_equal(client->bytes_out, rig->served.bytes_in);
    assert_int_equal(client->bytes_in, rig->served.bytes_out);
    rig->served = (record){0};
}

static void upload(test_rig *rig, bulk_source source, uint64_t size, uint64_t piece)
{
    record client;
    fa_call *call = rig_start(rig, &fa_method_push, &client, 0);
    for (uint64_t at = 0; at < size; at += piece) {
        rig_send_bulk(rig, call, source, at, fa_min(piece, size - at));
    }
    fa_call_end(call);
    assert_transferred(rig, &client, &rig->served, size);
}

static void download(test_rig *rig, rig_script script)
{
    record client;
    rig->script = script;
    rig_start(rig, &fa_method_pull, &client, 0);
    assert_transferred(rig, &client, &client, script.size);
}

static void bulk_of_every_size_and_source_goes_both_ways(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    for (bulk_source source = FROM_MEMORY; source <= FROM_FILE; source++) {
        for (size_t i = 0; i < FA_COUNT(sizes); i++) {
            rig->script = (rig_script){.allowance = sizes[i]};
            upload(rig, source, sizes[i], sizes[i]);
            download(rig, (rig_script){.source = source, .size = sizes[i]});
        }
    }
    assert_int_equal(fa_rpc_server_connections(rig->server), 1);
}

static void many_small_pieces_keep_their_order(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    for (bulk_source source = FROM_MEMORY; source <= FROM_FILE; source++) {
        for (uint64_t piece = 7; piece < 100000; piece *= 20) {
            rig->script = (rig_script){.allowance = UINT64_MAX};
            upload(rig, source, 500 * piece, piece);
            download(rig, (rig_script){.source = source, .size = 500 * piece, .piece = piece});
        }
    }
}

static void an_allowance_that_rises_in_small_steps_never_deadlocks(void **state)
{
    test_rig *rig = *state;
    rig->script = (rig_script){.allowance = 1, .step = 777};
    rig_serve(rig, (fa_rpc_server_options){0});
    upload(rig, FROM_MEMORY, 3 * FA_MIB, 3 * FA_MIB);
}

static void bulk_stops_at_the_allowance_until_another_thread_raises_it(void **state)
{
    test_rig *rig = *state;
    rig->script.allowance = 100000;
    rig_serve(rig, (fa_rpc_server_options){.idle_timeout = FA_SECOND / 2});
    record client;
    fa_call *call = rig_start(rig, &fa_method_push, &client, 0);
    fa_call_send_bulk(call, rig->payload, PAYLOAD_SIZE);
    fa_call_end(call);
    rig_await_count(rig, &rig->served.bulk, 100000);
    rig_run_for(rig, FA_SECOND); /* waiting on the allowance is not idleness */
    assert_int_equal(rig->served.bulk, 100000);
    event_active(rig->release, 0, 0);
    assert_transferred(rig, &client, &rig->served, PAYLOAD_SIZE);
}

static void a_held_client_gets_only_a_base_window_ahead(void **state)
{
    test_rig *rig = *state;
    rig->script.allowance = 100000;
    rig_serve(rig, (fa_rpc_server_options){0});
    record client;
    fa_call *call = rig_start(rig, &fa_method_push, &client, 0);
    fa_call_send_bulk(call, rig->payload, PAYLOAD_SIZE);
    assert_int_equal(fa_call_bytes_out(call), 7 + PAYLOAD_SIZE + 40 * 9);
    rig_await_count(rig, &rig->served.bulk, 100000);
    rig_run_for(rig, 100 * FA_MILLISECOND);
    fa_call_cancel(call);
    rig_await(rig, &rig->served.closed);
    assert_int_equal(rig->served.outcome.code, FA_CANCELLED);
    assert_int_equal(client.outcome.code, FA_CANCELLED);
    assert_in_range(client.bytes_out, 100000, 7 + 9 + 100000 + FA_RPC_BASE_WINDOW);
}

static void an_early_answer_reaches_a_client_that_is_still_sending(void **state)
{
    test_rig *rig = *state;
    rig->script = (rig_script){.allowance = UINT64_MAX,
                               .early_answer = {FA_SHAPE_MISMATCH, " 100% of 'größe' is wrong "}};
    rig_serve(rig, (fa_rpc_server_options){0});
    record client;
    uint8_t *lent = calloc(1, PAYLOAD_SIZE);
    fa_call_send_bulk(rig_start(rig, &fa_method_push, &client, 0), lent, PAYLOAD_SIZE);
    rig_await(rig, &client.closed);
    free(lent);
    assert_int_equal(client.messages, 1);
    assert_int_equal(client.outcome.code, FA_SHAPE_MISMATCH);
    assert_string_equal(client.outcome.message, " 100% of 'größe' is wrong ");
    assert_int_equal(rig_get_status(rig, &client), FA_OK);
    assert_int_equal(rig->served.bulk, 0);
}

static void every_code_comes_back_exactly(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    for (fa_code code = FA_OK + 1; code < FA_CODE_COUNT; code++) {
        record client;
        rig->script.open_failure = (fa_error){code, "no"};
        rig_start(rig, &fa_method_push, &client, 0);
        rig_await(rig, &client.closed);
        assert_int_equal(client.outcome.code, code);
    }
    assert_int_equal(rig->opened, 0);
}

static void a_download_cancelled_in_mid_frame_leaves_the_connection_sound(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    for (bulk_source source = FROM_MEMORY; source <= FROM_FILE; source++) {
        record client;
        rig->script = (rig_script){.source = source, .size = PAYLOAD_SIZE};
        rig_start(rig, &fa_method_pull, &client, 0);
        rig_await_count(rig, &client.messages, 1);
        nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL); /* the server fills the socket */
        client.cancel_after = 1;
        rig_await(rig, &client.closed);
        rig_await_asleep(&rig->served.closed);
        assert_int_equal(client.outcome.code, FA_CANCELLED);
        assert_int_equal(rig->served.outcome.code, FA_CANCELLED);
        assert_true(rig->served.bytes_out < PAYLOAD_SIZE);
        rig->served = (record){0};
        download(rig, (rig_script){.source = source, .size = FA_MIB});
    }
}

static void more_calls_than_streams_all_get_their_turn(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    static record clients[5 * FA_RPC_MAX_STREAMS];
    for (size_t i = 0; i < FA_COUNT(clients); i++) {
        rig_start(rig, &fa_method_status, &clients[i], 0);
    }
    rig_await_count(rig, &clients[0].messages, 1);
    record *last = &clients[FA_COUNT(clients) - 1];
    bool cancelled = !last->closed;
    if (cancelled) {
        fa_call_cancel(last->call);
    }
    for (size_t i = 0; i < FA_COUNT(clients); i++) {
        rig_await(rig, &clients[i].closed);
        assert_int_equal(clients[i].outcome.code, cancelled && &clients[i] == last ? FA_CANCELLED : FA_OK);
    }
}

static void the_server_can_cancel(void **state)
{
    test_rig *rig = *state;
    rig->script.cancels = true;
    rig_serve(rig, (fa_rpc_server_options){0});
    record client;
    rig_start(rig, &fa_method_wait, &client, 0);
    rig_await(rig, &client.closed);
    rig_await(rig, &rig->served.closed);
    assert_int_equal(client.outcome.code, FA_CANCELLED);
    assert_int_equal(rig->served.outcome.code, FA_CANCELLED);
}

static void an_unknown_method_is_named(void **state)
{
    test_rig *rig = *state;
    rig_serve(rig, (fa_rpc_server_options){0});
    fa_method unknown = fa_method_status;
    unknown.path = "/fedagg.v1.Aggregator/Nothing";
    record client;
    rig_start(rig, &unknown, &client, 0);
    rig_await(rig, &client.closed);
    assert_int_equal(client.outcome.code, FA_UNSUPPORTED);
    assert_contains(client.outcome.message, unknown.path);
}

static void a_file_that_is_too_short_fails_the_call(void **state)
{
    test_rig *rig = *state;
    rig->script.allowance = UINT64_MAX;
    rig_serve(rig, (fa_rpc_server_options){0});
    record client;
    fa_call *call = rig_start(rig, &fa_method_push, &client, 0);
    fa_call_send_bulk_file(call, rig->payload_fd, PAYLOAD_SIZE - 5000, 10000);
    rig_await(rig, &client.closed);
    assert_int_equal(client.outcome.code, FA_CORRUPT);
    assert_contains(client.outcome.message, "cannot read the file being sent");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(bulk_of_every_size_and_source_goes_both_ways),
        rig_test(many_small_pieces_keep_their_order),
        rig_test(an_allowance_that_rises_in_small_steps_never_deadlocks),
        rig_test(bulk_stops_at_the_allowance_until_another_thread_raises_it),
        rig_test(a_held_client_gets_only_a_base_window_ahead),
        rig_test(an_early_answer_reaches_a_client_that_is_still_sending),
        rig_test(every_code_comes_back_exactly),
        rig_test(a_download_cancelled_in_mid_frame_leaves_the_connection_sound),
        rig_test(more_calls_than_streams_all_get_their_turn),
        rig_test(the_server_can_cancel),
        rig_test(an_unknown_method_is_named),
        rig_test(a_file_that_is_too_short_fails_the_call),
        rig_tls_test(bulk_of_every_size_and_source_goes_both_ways),
        rig_tls_test(many_small_pieces_keep_their_order),
        rig_tls_test(an_allowance_that_rises_in_small_steps_never_deadlocks),
        rig_tls_test(an_early_answer_reaches_a_client_that_is_still_sending),
        rig_tls_test(a_download_cancelled_in_mid_frame_leaves_the_connection_sound),
        rig_tls_test(a_file_that_is_too_short_fails_the_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What the transport spells as text: statuses, timeouts, addresses and JSON. */
#include <math.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/address.h"
#include "rpc/aggregator.h"
#include "rpc/json.h"
#include "rpc/status.h"
#include "tests/unit/unit.h"

static void messages_are_percent_encoded(void **state)
{
    (void)state;
    char text[32];
    fa_percent_encode(" 5% é ", text, sizeof text);
    assert_string_equal(text, "%205%25 %C3%A9%20");
    fa_percent_encode("ab%", text, 5);
    assert_string_equal(text, "ab");
    fa_percent_decode("%c3%A9 %zz %0a%00%FF%4", text, sizeof text);
    assert_string_equal(text, "é %zz ???%4");
}

static void timeouts_fit_eight_digits_and_never_shrink(void **state)
{
    (void)state;
    assert_string_equal(fa_timeout_format(99999999).text, "99999999n");
    assert_string_equal(fa_timeout_format(100000001).text, "100001u");
    assert_string_equal(fa_timeout_format(3600 * FA_SECOND).text, "3600000m");
    assert_string_equal(fa_timeout_format(UINT64_MAX).text, "5124096H");

    uint64_t timeout;
    fa_error err;
    assert_true(fa_timeout_parse("2M", &timeout, &err));
    assert_int_equal(timeout, 120 * FA_SECOND);
    assert_true(fa_timeout_parse("99999999H", &timeout, &err));
    assert_int_equal(timeout, UINT64_MAX);
    static const char *const bad[] = {"", "S", "5", "5s", "-5S", "5SS", "123456789n", "1.5S"};
    for (size_t i = 0; i < FA_COUNT(bad); i++) {
        assert_false(fa_timeout_parse(bad[i], &timeout, &err));
    }
}

static void only_success_maps_to_success(void **state)
{
    (void)state;
    for (fa_code code = FA_OK; code < FA_CODE_COUNT; code++) {
        assert_int_equal(fa_status_from_code(code) == FA_GRPC_OK, code == FA_OK);
    }
    for (fa_grpc_status status = FA_GRPC_OK; status <= FA_GRPC_UNAUTHENTICATED; status++) {
        assert_int_equal(fa_status_to_code(status) == FA_OK, status == FA_GRPC_OK);
    }
    assert_int_equal(fa_status_parse("14"), FA_GRPC_UNAVAILABLE);
    assert_int_equal(fa_status_parse(""), FA_GRPC_UNKNOWN);
    assert_int_equal(fa_status_parse("0x"), FA_GRPC_UNKNOWN);
    assert_int_equal(fa_status_parse("4294967296"), FA_GRPC_UNKNOWN);
}

static void addresses_are_loopback_or_not(void **state)
{
    (void)state;
    static const struct {
        const char *address;
        bool loopback;
    } cases[] = {
        {"127.0.0.1:0", true}, {"127.9.9.9:65535", true}, {"[::1]:1", true}, {"[::ffff:127.0.0.1]:1", true},
        {":7070", false},      {"0.0.0.0:1", false},      {"[::]:1", false}, {"192.0.2.1:1", false},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        bool loopback;
        fa_error err;
        assert_true(fa_address_is_loopback(cases[i].address, &loopback, &err));
        assert_int_equal(loopback, cases[i].loopback);
    }
}

static void malformed_addresses_are_quoted(void **state)
{
    (void)state;
    static const char *const bad[] = {"host",    "host:",    "host:65536",
                                      "host:-1", "::1:7070", "http://host:7070"};
    for (size_t i = 0; i < FA_COUNT(bad); i++) {
        fa_error err;
        assert_false(fa_address_check(bad[i], &err));
        assert_int_equal(err.code, FA_INVALID);
        assert_contains(err.message, bad[i]);
    }
}

static void assert_json(const ProtobufCMessage *message, const char *expected)
{
    json_t *json = fa_message_to_json(message);
    char *text = json_dumps(json, JSON_COMPACT);
    assert_string_equal(text, expected);
    free(text);
    json_decref(json);
}

static void json_shows_maps_enums_bytes_and_only_what_is_set(void **state)
{
    (void)state;
    Fedagg__V1__PushRequest request = FEDAGG__V1__PUSH_REQUEST__INIT;
    assert_json(&request.base, "{}");

    Fedagg__V1__Tensor tensor = fa_tensor_to_wire(
        &(fa_tensor){.name = "w", .dtype = FA_BF16, .rank = 2, .shape = (uint64_t[]){2, 3}});
    Fedagg__V1__PushHeader__MetricsEntry loss = FEDAGG__V1__PUSH_HEADER__METRICS_ENTRY__INIT;
    loss.key = "loss";
    loss.value = NAN;
    Fedagg__V1__PushHeader header = FEDAGG__V1__PUSH_HEADER__INIT;
    header.weighting_case = FEDAGG__V1__PUSH_HEADER__WEIGHTING_WEIGHT;
    header.weight = 0.5;
    header.n_tensors = header.n_metrics = 1;
    header.tensors = (Fedagg__V1__Tensor *[]){&tensor};
    header.metrics = (Fedagg__V1__PushHeader__MetricsEntry *[]){&loss};
    header.digest = (ProtobufCBinaryData){2, (uint8_t[]){0x0a, 0xf1}};
    assert_json(&header.base, "{\"client\":\"\",\"run_id\":\"\",\"round\":0,\"weight\":0.5,\"delta\":false,"
                              "\"metrics\":{\"loss\":null},\"tensors\":[{\"name\":\"w\",\"dtype\":\"BF16\","
                              "\"shape\":[2,3],\"layout\":\"DENSE\",\"index_dtype\":\"DTYPE_UNSPECIFIED\","
                              "\"entries\":0,\"block\":0,\"frozen\":false,\"local\":false,"
                              "\"statistic\":false,\"tied_to\":\"\",\"withheld\":false}],\"more\":false,"
                              "\"digest\":\"0af1\",\"upload_id\":\"\",\"resume\":false,\"seal\":0}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_are_percent_encoded),
        cmocka_unit_test(timeouts_fit_eight_digits_and_never_shrink),
        cmocka_unit_test(only_success_maps_to_success),
        cmocka_unit_test(addresses_are_loopback_or_not),
        cmocka_unit_test(malformed_addresses_are_quoted),
        cmocka_unit_test(json_shows_maps_enums_bytes_and_only_what_is_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

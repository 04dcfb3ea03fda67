#include "tests/unit/unit.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "core/checked.h"
#include "core/files/safetensors.h"

/* Headers are written with ' for ", to be readable. */
#define TENSOR(name, dtype, shape, offsets)                                                                  \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

static const char shuffled[] = " {" TENSOR("last", "F64", "", "3,11") ",'__metadata__':{'k':'v'}," //
    TENSOR("empty", "F32", "4,0", "3,3") "," TENSOR("first", "U8", "1,3", "0,3") "}   ";

static fa_error err;

typedef struct {
    char *bytes; /* exactly `size` of them, so that the sanitizer sees any read past the end */
    size_t size;
} buffer;

static buffer make_file(const char *header, size_t data_bytes)
{
    uint64_t length = strlen(header);
    buffer file = {calloc(8 + length + data_bytes, 1), 8 + length + data_bytes};
    memcpy(file.bytes, &length, 8);
    for (size_t i = 0; i < length; i++) {
        file.bytes[8 + i] = (char)(header[i] == '\'' ? '"' : header[i]);
    }
    return file;
}

static fa_model *parse(const void *bytes, size_t size)
{
    fa_model *model = fa_model_create(&err);
    if (!fa_safetensors_read(model, bytes, size, &err)) {
        fa_model_free(model);
        return NULL;
    }
    return model;
}

static void tensors_come_in_the_order_of_their_data(void **state)
{
    (void)state;
    buffer file = make_file(shuffled, 11);
    assert_true(fa_safetensors_recognise(file.bytes, file.size));
    fa_model *model = parse(file.bytes, file.size);
    assert_non_null(model);
    const fa_tensor *tensors = fa_model_tensors(model);
    assert_string_equal(tensors[0].name, "first");
    assert_string_equal(tensors[1].name, "empty");
    assert_string_equal(tensors[2].name, "last");
    assert_int_equal(tensors[2].rank, 0);
    assert_ptr_equal(tensors[2].values, file.bytes + file.size - 8);
    assert_string_equal(fa_model_get_metadata(model, "k"), "v");
    fa_model_free(model);
    free(file.bytes);
}

static void bad_headers_are_explained(void **state)
{
    (void)state;
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *message;
    } cases[] = {
        {"{", 0, "cannot be read as JSON"},
        {"{} x", 0, "cannot be read as JSON"},
        {"{'\xff':1}", 0, "cannot be read as JSON"},
        {"[]", 0, "not a JSON object"},
        {"{}", 1, "last 1 bytes belong to no tensor"},
        {"{'w':1}", 0, "tensor 'w': its data_offsets"},
        {"{'w':{'data_offsets':[0,0],'shape':[0]}}", 0, "no dtype"},
        {"{'w':{'data_offsets':[0,1],'dtype':'U8'}}", 1, "its shape"},
        {"{'__metadata__':[]}", 0, "not a JSON object"},
        {"{'__metadata__':{'n':1}}", 0, "metadata 'n' is not text"},
        {"{" TENSOR("w", "U8", "1", "0,1") "," TENSOR("w", "U8", "1", "1,2") "}", 2, "appears twice"},
        {"{" TENSOR("a", "U8", "2", "0,2") "," TENSOR("b", "U8", "2", "1,3") "}", 3, "'b' overlaps"},
        {"{" TENSOR("a", "U8", "1", "0,1") "," TENSOR("b", "U8", "1", "2,3") "}", 3, "'b' follows a gap"},
        {"{" TENSOR("w", "U8", "4", "0,4") "}", 3, "cut short, with 3 of its tensors' 4 bytes"},
        {"{" TENSOR("w", "F32", "2", "0,4") "}", 4, "f32 [2] takes 8 bytes, but its offsets span 4"},
        {"{" TENSOR("w", "U8", "1", "1,0") "}", 1, "data_offsets"},
        {"{" TENSOR("w", "U8", "1", "-1,0") "}", 1, "data_offsets"},
        {"{" TENSOR("w", "U8", "1", "0,1,2") "}", 1, "data_offsets"},
        {"{" TENSOR("w", "U8", "-1", "0,0") "}", 0, "its shape"},
        {"{" TENSOR("w", "U8", "1.0", "0,1") "}", 1, "its shape"},
        {"{" TENSOR("w", "U8", "4294967296,4294967296", "0,0") "}", 0, "too large"},
        {"{" TENSOR("w", "U8", "0,4294967296,4294967296", "0,0") "}", 0, "too large"},
        {"{" TENSOR("w", "C128", "1", "0,16") "}", 16, "tensor 'w': type C128 is not supported"},
        {"{" TENSOR("w", "F4", "3", "0,2") "}", 2, "f4 [3] does not fill a whole number of bytes"},
        {"{" TENSOR("w", "F6_E2M3", "2,3", "0,4") "}", 4, "does not fill a whole number of bytes"},
        {"{" TENSOR("w", "F6_E3M2", "4", "0,4") "}", 4, "f6_e3m2 [4] takes 3 bytes, but its offsets span 4"},
        {"{" TENSOR("w", "F4", "2147483648,2147483648", "0,0") "}", 0, "too large"}, /* 2^64 bits */
        {"{" TENSOR("", "U8", "1", "0,1") "}", 1, "no name"},
        {"{" TENSOR("\\u001b[2J", "U8", "1", "0,1") "}", 1, "'?[2J' has a name with control characters"},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        buffer file = make_file(cases[i].header, cases[i].data_bytes);
        assert_null(parse(file.bytes, file.size));
        assert_contains(err.message, cases[i].message);
        free(file.bytes);
    }
}

static void a_huge_header_length_is_refused(void **state)
{
    (void)state;
    assert_null(parse("\xff\xff\xff\xff\xff\xff\xff\xff{}", 10));
    assert_int_equal(err.code, FA_LIMIT_EXCEEDED);
}

static void every_truncation_is_called_one(void **state)
{
    (void)state;
    buffer file = make_file(shuffled, 11);
    for (size_t size = 0; size < file.size; size++) {
        assert_null(parse(file.bytes, size));
        assert_contains(err.message, "cut short");
    }
    free(file.bytes);
}

static void any_changed_byte_is_refused_or_stays_in_bounds(void **state)
{
    (void)state;
    buffer file = make_file(shuffled, 11);
    for (size_t at = 0; at < file.size; at++) {
        char original = file.bytes[at];
        for (const char *next = "019-,:\"]}\\e \x80"; *next; next++) {
            file.bytes[at] = *next;
            fa_model *model = parse(file.bytes, file.size);
            if (model) {
                assert_ptr_equal((const char *)fa_model_tensors(model)->values + fa_model_bytes(model),
                                 file.bytes + file.size);
            }
            fa_model_free(model);
        }
        file.bytes[at] = original;
    }
    free(file.bytes);
}

static void the_data_is_not_touched(void **state)
{
    (void)state;
    enum {
        HALF = 1 << 16
    }; /* a whole number of pages on any system */
    char *pages = mmap(NULL, 2 * HALF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages + HALF, HALF, PROT_NONE), 0);
    buffer head = make_file(shuffled, 0);
    fa_model *model = parse(memcpy(pages + HALF - head.size, head.bytes, head.size), head.size + 11);
    assert_non_null(model);
    fa_model_free(model);
    free(head.bytes);
    munmap(pages, 2 * HALF);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_come_in_the_order_of_their_data),
        cmocka_unit_test(bad_headers_are_explained),
        cmocka_unit_test(a_huge_header_length_is_refused),
        cmocka_unit_test(every_truncation_is_called_one),
        cmocka_unit_test(any_changed_byte_is_refused_or_stays_in_bounds),
        cmocka_unit_test(the_data_is_not_touched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

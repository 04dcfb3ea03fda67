/* A header may list its tensors in any order, so they are sorted by offset first. Walking them in that order
 * then shows any gap or overlap: each must begin where the last one ended. */
#include "core/files/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/compare.h"
#include "core/files/foreign.h"
#include "core/files/json_budget.h"
#include "core/names.h"

typedef struct {
    const char *name;
    const json_t *fields;
    uint64_t begin, end;
    size_t position; /* in the header */
} header_entry;

const char *fa_safetensors_dtype(fa_dtype dtype)
{
    static const char *const names[FA_DTYPE_COUNT] = {
        [FA_F64] = "F64",
        [FA_F32] = "F32",
        [FA_F16] = "F16",
        [FA_BF16] = "BF16",
        [FA_I64] = "I64",
        [FA_I32] = "I32",
        [FA_I16] = "I16",
        [FA_I8] = "I8",
        [FA_U64] = "U64",
        [FA_U32] = "U32",
        [FA_U16] = "U16",
        [FA_U8] = "U8",
        [FA_BOOL] = "BOOL",
        [FA_F8_E4M3] = "F8_E4M3",
        [FA_F8_E5M2] = "F8_E5M2",
        [FA_F8_E4M3FNUZ] = "F8_E4M3FNUZ",
        [FA_F8_E5M2FNUZ] = "F8_E5M2FNUZ",
        [FA_F8_E8M0] = "F8_E8M0",
        [FA_F6_E2M3] = "F6_E2M3",
        [FA_F6_E3M2] = "F6_E3M2",
        [FA_F4] = "F4",
        [FA_C64] = "C64",
    };
    return names[dtype];
}

bool fa_safetensors_recognise(const void *file, size_t size)
{
    if (size <= FA_SAFETENSORS_PREFIX) {
        return false;
    }
    uint64_t header_bytes;
    memcpy(&header_bytes, file, sizeof header_bytes);
    char first = ((const char *)file)[FA_SAFETENSORS_PREFIX];
    return header_bytes <= UINT32_MAX && first != '\0' && strchr("{ \t\r\n", first);
}

static bool read_dtype(const json_t *field, fa_dtype *dtype, fa_error *err)
{
    const char *name = json_string_value(field);
    if (!name) {
        return fa_fail(err, FA_CORRUPT, "it has no dtype");
    }
    for (*dtype = FA_F64; *dtype < FA_DTYPE_COUNT; (*dtype)++) {
        if (fa_safetensors_dtype(*dtype) && strcmp(name, fa_safetensors_dtype(*dtype)) == 0) {
            return true;
        }
    }
    return fa_fail(err, FA_UNSUPPORTED, "type %.40s is not supported; convert it to F64, F32, F16 or BF16",
                   name);
}

/* Reads a list of at most `capacity` numbers that are whole and not negative. */
static bool read_sizes(const json_t *list, uint64_t *sizes, size_t capacity)
{
    if (!json_is_array(list) || json_array_size(list) > capacity) {
        return false;
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *size = json_array_get(list, i);
        if (!json_is_integer(size) || json_integer_value(size) < 0) {
            return false;
        }
        sizes[i] = (uint64_t)json_integer_value(size);
    }
    return true;
}

static bool add_tensor(fa_model *model, const header_entry *listed, const char *data, fa_error *err)
{
    const json_t *axes = json_object_get(listed->fields, "shape");
    uint64_t shape[FA_MAX_RANK];
    fa_tensor tensor = {
        .name = listed->name, .rank = json_array_size(axes), .shape = shape, .values = data + listed->begin};
    if (!read_dtype(json_object_get(listed->fields, "dtype"), &tensor.dtype, err)) {
        return fa_fail_within(err, "tensor '%.200s'", listed->name);
    }
    if (!read_sizes(axes, shape, FA_MAX_RANK)) {
        return fa_fail(err, FA_CORRUPT, "tensor '%.200s': its shape is not a list of at most %d lengths",
                       listed->name, FA_MAX_RANK);
    }
    if (!fa_model_add(model, &tensor, err)) {
        return false;
    }
    if (fa_tensor_dense_bytes(&tensor) != listed->end - listed->begin) {
        return fa_fail(err, FA_CORRUPT,
                       "tensor '%.200s': %s %s takes %" PRIu64 " bytes, but its offsets span %" PRIu64,
                       listed->name, fa_name_dtype(tensor.dtype), fa_name_shape(shape, tensor.rank).text,
                       fa_tensor_dense_bytes(&tensor), listed->end - listed->begin);
    }
    return true;
}

/* Empty tensors share an offset, and keep the header's order among themselves. */
static int compare_entries(const void *left, const void *right)
{
    const header_entry *a = left;
    const header_entry *b = right;
    if (a->begin != b->begin) {
        return FA_COMPARE(a->begin, b->begin);
    }
    return a->end != b->end ? FA_COMPARE(a->end, b->end) : FA_COMPARE(a->position, b->position);
}

static bool list_entries(json_t *header, header_entry *entries, fa_error *err)
{
    size_t count = 0;
    const char *name;
    const json_t *fields;
    json_object_foreach (header, name, fields) {
        const json_t *list = json_object_get(fields, "data_offsets");
        uint64_t offsets[2] = {0};
        if (json_array_size(list) != 2 || !read_sizes(list, offsets, 2) || offsets[0] > offsets[1]) {
            return fa_fail(err, FA_CORRUPT, "tensor '%.200s': its data_offsets are not a start and an end",
                           name);
        }
        entries[count] = (header_entry){name, fields, offsets[0], offsets[1], count};
        count++;
    }
    qsort(entries, count, sizeof *entries, compare_entries);
    return true;
}

static bool check_coverage(const header_entry *entries, size_t count, uint64_t data_bytes, fa_error *err)
{
    uint64_t covered = 0;
    for (size_t i = 0; i < count; i++) {
        if (entries[i].begin != covered) {
            return fa_fail(err, FA_CORRUPT, "tensor '%.200s' %s: it begins at %" PRIu64 ", not %" PRIu64,
                           entries[i].name, entries[i].begin < covered ? "overlaps another" : "follows a gap",
                           entries[i].begin, covered);
        }
        covered = entries[i].end;
    }
    if (covered > data_bytes) {
        return fa_fail(err, FA_CORRUPT,
                       "it is cut short, with %" PRIu64 " of its tensors' %" PRIu64 " bytes; " FA_FETCH_AGAIN,
                       data_bytes, covered);
    }
    if (covered < data_bytes) {
        return fa_fail(err, FA_CORRUPT, "its last %" PRIu64 " bytes belong to no tensor",
                       data_bytes - covered);
    }
    return true;
}

static bool read_tensors(fa_model *model, json_t *header, const char *data, uint64_t data_bytes,
                         fa_error *err)
{
    size_t count = json_object_size(header);
    header_entry *entries = calloc(fa_max(count, 1), sizeof *entries);
    if (!entries) {
        return fa_fail_memory(err);
    }
    bool ok = list_entries(header, entries, err) && check_coverage(entries, count, data_bytes, err);
    for (size_t i = 0; ok && i < count; i++) {
        ok = add_tensor(model, &entries[i], data, err);
    }
    free(entries);
    return ok;
}

/* Moves the metadata into the model, which leaves only tensors in the header. */
static bool take_metadata(fa_model *model, json_t *header, fa_error *err)
{
    json_t *metadata = json_object_get(header, FA_RESERVED_NAME);
    if (metadata && !json_is_object(metadata) && !json_is_null(metadata)) {
        return fa_fail(err, FA_CORRUPT, "its " FA_RESERVED_NAME " is not a JSON object");
    }
    const char *key;
    const json_t *value;
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value)) {
            return fa_fail(err, FA_CORRUPT, "metadata '%.200s' is not text", key);
        }
        if (!fa_model_set_metadata(model, key, json_string_value(value), err)) {
            return false;
        }
    }
    json_object_del(header, FA_RESERVED_NAME);
    return true;
}

static json_t *parse_header(const char *text, size_t size, fa_error *err)
{
    if (!fa_json_check_budget(text, size, err)) {
        return NULL;
    }
    json_error_t problem;
    json_t *header = json_loadb(text, size, JSON_REJECT_DUPLICATES, &problem);
    if (json_is_object(header)) {
        return header;
    }
    if (header) {
        fa_fail(err, FA_CORRUPT, "its header is not a JSON object");
    } else if (json_error_code(&problem) == json_error_duplicate_key) {
        fa_fail(err, FA_CORRUPT, "a name appears twice in its header (%s, at byte %d)", problem.text,
                problem.position);
    } else {
        fa_fail(err, FA_CORRUPT, "its header cannot be read as JSON (%s, at byte %d)", problem.text,
                problem.position);
    }
    json_decref(header);
    return NULL;
}

bool fa_safetensors_read(fa_model *model, const void *file, size_t size, fa_error *err)
{
    uint64_t header_bytes = 0;
    if (size >= FA_SAFETENSORS_PREFIX) {
        memcpy(&header_bytes, file, sizeof header_bytes);
    }
    if (header_bytes > FA_SAFETENSORS_MAX_HEADER) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "its header claims %s, and safetensors allows 100 MB",
                       fa_name_bytes(header_bytes).text);
    }
    if (FA_SAFETENSORS_PREFIX + header_bytes > size) {
        return fa_fail(err, FA_CORRUPT, "it is cut short within its header; " FA_FETCH_AGAIN);
    }
    const char *text = (const char *)file + FA_SAFETENSORS_PREFIX;
    json_t *header = parse_header(text, header_bytes, err);
    bool ok =
        header && take_metadata(model, header, err) &&
        read_tensors(model, header, text + header_bytes, size - FA_SAFETENSORS_PREFIX - header_bytes, err);
    json_decref(header);
    return ok;
}

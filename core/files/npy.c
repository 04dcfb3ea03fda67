#include "core/files/npy.h"

#include <ctype.h>
#include <string.h>

#include "core/checked.h"
#include "core/registry.h"

#define SIGNATURE "\x93NUMPY"

enum {
    VERSION_AT = 6,
    LENGTH_AT = 8,
    MAX_WORD = 32
};

typedef struct {
    const char *at, *end;
} scanner;

typedef struct {
    const char *name;
    fa_dtype dtype;
} type_code;

static const type_code type_codes[] = {
    {"f8", FA_F64}, {"f4", FA_F32}, {"f2", FA_F16}, {"i8", FA_I64}, {"i4", FA_I32}, {"i2", FA_I16},
    {"i1", FA_I8},  {"u8", FA_U64}, {"u4", FA_U32}, {"u2", FA_U16}, {"u1", FA_U8},  {"b1", FA_BOOL},
};

static bool malformed(fa_error *err)
{
    return fa_fail(err, FA_CORRUPT, "its .npy header is malformed");
}

static void skip_spaces(scanner *text)
{
    while (text->at < text->end && isspace((unsigned char)*text->at)) {
        text->at++;
    }
}

/* Moves past `token` if that comes next. */
static bool accept(scanner *text, const char *token)
{
    skip_spaces(text);
    size_t length = strlen(token);
    bool found = (size_t)(text->end - text->at) >= length && memcmp(text->at, token, length) == 0;
    text->at += found ? length : 0;
    return found;
}

static bool scan_quoted(scanner *text, char word[MAX_WORD])
{
    if (!accept(text, "'") && !accept(text, "\"")) {
        return false;
    }
    const char *close = memchr(text->at, text->at[-1], fa_min((size_t)(text->end - text->at), MAX_WORD));
    if (!close) {
        return false;
    }
    memcpy(word, text->at, (size_t)(close - text->at));
    word[close - text->at] = '\0';
    text->at = close + 1;
    return true;
}

static bool scan_length(scanner *text, uint64_t *length)
{
    skip_spaces(text);
    const char *start = text->at;
    for (*length = 0; text->at < text->end && isdigit((unsigned char)*text->at); text->at++) {
        if (!fa_multiply(*length, 10, length) || !fa_add(*length, (uint64_t)(*text->at - '0'), length)) {
            return false;
        }
    }
    bool found = text->at > start;
    accept(text, "L"); /* Python 2 wrote this after a long */
    return found;
}

/* After an item of a tuple or dictionary, moves past its comma. Only the last item may lack one. */
static bool end_item(scanner *text, char close)
{
    return accept(text, ",") || (text->at < text->end && *text->at == close);
}

static bool read_shape(scanner *text, fa_npy *array, fa_error *err)
{
    if (!accept(text, "(")) {
        return malformed(err);
    }
    while (!accept(text, ")")) {
        if (array->rank == FA_MAX_RANK) {
            return fa_fail(err, FA_LIMIT_EXCEEDED, "it has more than %d axes", FA_MAX_RANK);
        }
        if (!scan_length(text, &array->shape[array->rank++]) || !end_item(text, ')')) {
            return malformed(err);
        }
    }
    return true;
}

static bool read_order(scanner *text, fa_npy *array, fa_error *err)
{
    array->fortran_order = accept(text, "True");
    return array->fortran_order || accept(text, "False") || malformed(err);
}

static bool refuse_type(const char *description, const char *code, fa_error *err)
{
    if (*code == 'O') {
        return fa_fail(
            err, FA_UNSUPPORTED,
            "it holds Python objects as a pickle, which fedagg never loads; save each tensor as an "
            "array of its own, as numpy.savez(FILE, **tensors) does");
    }
    if (*code == 'V') {
        return fa_fail(err, FA_UNSUPPORTED,
                       "it holds raw bytes (%s), as NumPy saves types such as bfloat16; use safetensors",
                       description);
    }
    return fa_fail(err, FA_UNSUPPORTED,
                   "type %s is not supported; use floats of 16 to 64 bits, integers or booleans",
                   description);
}

static bool read_type(scanner *text, fa_npy *array, fa_error *err)
{
    if (accept(text, "[")) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "it is a structured array; save each field as an array of its own");
    }
    char description[MAX_WORD];
    if (!scan_quoted(text, description)) {
        return malformed(err);
    }
    const char *code = description + (*description && strchr("<>|=", *description));
    const type_code *known = fa_registry_find(&(fa_registry)FA_REGISTRY("type", type_codes), code);
    if (!known) {
        return refuse_type(description, code, err);
    }
    array->dtype = known->dtype;
    array->big_endian = *description == '>';
    return true;
}

typedef struct {
    const char *name;
    bool (*read)(scanner *text, fa_npy *array, fa_error *err);
} field;

static const field fields[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};

/* Each field must come once, in any order. */
static bool read_dictionary(scanner *text, fa_npy *array, fa_error *err)
{
    bool seen[FA_COUNT(fields)] = {false};
    if (!accept(text, "{")) {
        return malformed(err);
    }
    for (size_t i = 0; i < FA_COUNT(fields); i++) {
        char key[MAX_WORD];
        const field *next =
            scan_quoted(text, key) ? fa_registry_find(&(fa_registry)FA_REGISTRY("field", fields), key) : NULL;
        if (!next || seen[next - fields] || !accept(text, ":")) {
            return malformed(err);
        }
        seen[next - fields] = true;
        if (!next->read(text, array, err) || !(end_item(text, '}') || malformed(err))) {
            return false;
        }
    }
    bool closed = accept(text, "}");
    skip_spaces(text);
    return (closed && text->at == text->end) || malformed(err);
}

static size_t width_of_length(const uint8_t *prefix)
{
    return prefix[VERSION_AT] == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
}

bool fa_npy_measure(const void *prefix, size_t *header_bytes, fa_error *err)
{
    const uint8_t *bytes = prefix;
    if (memcmp(bytes, SIGNATURE, strlen(SIGNATURE)) != 0) {
        return fa_fail(err, FA_CORRUPT, "it is not a NumPy array");
    }
    if (bytes[VERSION_AT] < 1 || bytes[VERSION_AT] > 3) {
        return fa_fail(err, FA_UNSUPPORTED, ".npy version %d is not supported", bytes[VERSION_AT]);
    }
    uint32_t length = 0;
    memcpy(&length, bytes + LENGTH_AT, width_of_length(bytes));
    *header_bytes = LENGTH_AT + width_of_length(bytes) + length;
    return (*header_bytes > FA_NPY_PREFIX && *header_bytes <= FA_NPY_MAX_HEADER) || malformed(err);
}

bool fa_npy_parse(const void *file, size_t size, fa_npy *array, fa_error *err)
{
    *array = (fa_npy){0};
    if (size >= FA_NPY_PREFIX && !fa_npy_measure(file, &array->header_bytes, err)) {
        return false;
    }
    if (size < FA_NPY_PREFIX || size < array->header_bytes) {
        return fa_fail(err, FA_CORRUPT, "its .npy header is cut short");
    }
    const char *start = file;
    scanner text = {start + LENGTH_AT + width_of_length(file), start + array->header_bytes};
    return read_dictionary(&text, array, err);
}

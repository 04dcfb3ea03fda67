#include "tests/fuzz/support/input.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/text.h"

fuzz_input fuzz_take(fuzz_input *input, size_t size)
{
    fuzz_input front = {input->data, fa_min(size, input->size)};
    input->data += front.size;
    input->size -= front.size;
    return front;
}

uint8_t fuzz_take_byte(fuzz_input *input)
{
    return input->size > 0 ? *fuzz_take(input, 1).data : 0;
}

size_t fuzz_take_number(fuzz_input *input)
{
    size_t low = fuzz_take_byte(input);
    return low | (size_t)fuzz_take_byte(input) << 8;
}

fuzz_input fuzz_take_blob(fuzz_input *input)
{
    return fuzz_take(input, fuzz_take_number(input));
}

void fuzz_require(bool holds, const char *property)
{
    if (!holds) {
        fprintf(stderr, "does not hold: %s\n", property);
        abort();
    }
}

void fuzz_require_ok(bool ok, const fa_error *err)
{
    fuzz_require(ok, err->message);
}

void fuzz_check_refusal(const fa_error *err)
{
    fuzz_require(err->code > FA_OK && err->code < FA_CODE_COUNT, "a refusal has a code");
    fuzz_require(*err->message && fa_text_is_plain(err->message), "a refusal's sentence is plain text");
}

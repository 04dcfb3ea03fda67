#include "tests/fuzz/support/loaded.h"

#include <string.h>

#include "core/text.h"
#include "tests/fuzz/support/input.h"

static void check_tensor(const fa_model *model, const fa_tensor *tensor)
{
    fa_error err;
    fa_extent extent;
    fuzz_require_ok(fa_tensor_measure(tensor, &extent, &err), &err);
    fuzz_require(fa_model_find(model, tensor->name) == tensor, "a tensor is found by its name");
    /* For the sanitizer to see. */
    const volatile uint8_t *values = tensor->values;
    if (extent.value_bytes > 0) {
        (void)values[0];
        (void)values[extent.value_bytes - 1];
    }
}

static void check_model(const fa_model *model)
{
    for (size_t i = 0; i < fa_model_count(model); i++) {
        check_tensor(model, &fa_model_tensors(model)[i]);
    }
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(model, &count);
    for (size_t i = 0; i < count; i++) {
        fuzz_require(fa_text_is_utf8(pairs[i].key, strlen(pairs[i].key)) &&
                         fa_text_is_utf8(pairs[i].value, strlen(pairs[i].value)),
                     "metadata is UTF-8");
    }
}

void fuzz_load_model(fuzz_model_reader *read, const void *file, size_t size)
{
    fa_error err = {0};
    fa_model *model = fa_model_create(&err);
    fuzz_require_ok(model, &err);
    if (read(model, file, size, &err)) {
        check_model(model);
    } else {
        fuzz_check_refusal(&err);
    }
    fa_model_free(model);
}

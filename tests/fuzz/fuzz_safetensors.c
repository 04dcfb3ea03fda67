/* The input is a safetensors file, or something that was mistaken for one. */
#include "core/files/foreign.h"
#include "core/files/safetensors.h"
#include "tests/fuzz/support/input.h"
#include "tests/fuzz/support/loaded.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (fa_safetensors_recognise(data, size)) {
        fuzz_load_model(fa_safetensors_read, data, size);
    } else {
        fa_error err = {0};
        fa_foreign_explain(data, size, &err);
        fuzz_check_refusal(&err);
    }
    return 0;
}

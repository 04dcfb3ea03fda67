/* A fuzz target's entry point, and the reading of its input. A target aborts when a property fails. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct {
    const uint8_t *data;
    size_t size;
} fuzz_input;

/* Each takes from the front. What is missing reads as zero, or as a shorter blob. */
uint8_t fuzz_take_byte(fuzz_input *input);
size_t fuzz_take_number(fuzz_input *input); /* two bytes, little-endian */
fuzz_input fuzz_take(fuzz_input *input, size_t size);
fuzz_input fuzz_take_blob(fuzz_input *input); /* a number, then that many bytes */

void fuzz_require(bool holds, const char *property);
/* For a step that no input should be able to fail. */
void fuzz_require_ok(bool ok, const fa_error *err);
/* A refusal has a code, and a sentence that is safe to send and to log. */
void fuzz_check_refusal(const fa_error *err);

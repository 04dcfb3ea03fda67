#include "clients/c/rebuild.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/names.h"
#include "core/pager.h"
#include "core/scalar.h"

enum {
    TILE = 16 * FA_MAX_BLOCK /* values; a whole number of blocks */
};

bool fa_chain_check(const fa_chain *chain, fa_error *err)
{
    const char *name = chain->tensor->name;
    uint32_t block = chain->block;
    if (chain->length == 0) {
        return fa_fail(err, FA_MALFORMED, "tensor '%s' is not dense", name);
    }
    if (!fa_dtype_is_float(chain->tensor->dtype)) {
        return fa_fail(err, FA_MALFORMED, "tensor '%s' comes as a delta, but is %s", name,
                       fa_name_dtype(chain->tensor->dtype));
    }
    return (block >= FA_MIN_BLOCK && block <= FA_MAX_BLOCK && (block & (block - 1)) == 0) ||
           fa_fail(err, FA_MALFORMED,
                   "tensor '%s' has blocks of %" PRIu32 ", not a power of two from %d to %d", name, block,
                   FA_MIN_BLOCK, FA_MAX_BLOCK);
}

static uint64_t scale_bytes(const fa_chain *chain)
{
    return (fa_tensor_elements(chain->tensor) + chain->block - 1) / chain->block * sizeof(float);
}

uint64_t fa_chain_bytes(const fa_chain *chain)
{
    return chain->length * (scale_bytes(chain) + fa_tensor_elements(chain->tensor));
}

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* These two give what fa_bf16_round and fa_f16_round give for a finite f32, many times faster. */
static uint16_t narrow_to_bf16(float value)
{
    uint32_t bits = bits_of(value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static uint16_t narrow_to_f16(float value)
{
    uint32_t sign = bits_of(value) >> 16 & 0x8000;
    float size = fabsf(value);
    if (size < 0x1p-14F) { /* Beside 0.5, an f32's last place is that of a subnormal f16. */
        return (uint16_t)(sign | (bits_of(size + 0.5F) - bits_of(0.5F)));
    }
    uint32_t bits = bits_of(size) - ((127U - 15) << 23);
    return (uint16_t)(sign | fa_min((bits + 0xfff + (bits >> 13 & 1)) >> 13, 0x7c00));
}

static void add_block(fa_dtype dtype, void *values, float scale, const int8_t *codes, size_t count)
{
    float *singles = values;
    double *doubles = values;
    uint16_t *halves = values;
    if (dtype == FA_F32) {
        for (size_t i = 0; i < count; i++) {
            singles[i] += scale * (float)codes[i];
        }
    } else if (dtype == FA_F64) {
        for (size_t i = 0; i < count; i++) {
            doubles[i] += (double)(scale * (float)codes[i]);
        }
    } else if (dtype == FA_BF16) {
        for (size_t i = 0; i < count; i++) {
            halves[i] = narrow_to_bf16(fa_bf16_widen(halves[i]) + scale * (float)codes[i]);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            halves[i] = narrow_to_f16(fa_f16_widen(halves[i]) + scale * (float)codes[i]);
        }
    }
}

/* `tile` has `count` values, from the tensor's value `start` on. */
static void add_delta(const fa_chain *chain, const char *delta, char *tile, uint64_t start, size_t count)
{
    fa_dtype dtype = chain->tensor->dtype;
    size_t width = fa_dtype_size(dtype);
    const int8_t *codes = (const int8_t *)delta + scale_bytes(chain) + start;
    for (size_t at = 0; at < count; at += chain->block) {
        float scale;
        memcpy(&scale, delta + (start + at) / chain->block * sizeof scale, sizeof scale);
        add_block(dtype, tile + at * width, scale, codes + at, fa_min(count - at, chain->block));
    }
}

bool fa_chain_rebuild(const fa_chain *chain, const void *base, fa_values_taker *take, void *context,
                      fa_error *err)
{
    uint64_t elements = fa_tensor_elements(chain->tensor);
    uint64_t delta_bytes = scale_bytes(chain) + elements;
    size_t width = fa_dtype_size(chain->tensor->dtype);
    char *tile = malloc(TILE * width);
    if (!tile) {
        return fa_fail_memory(err);
    }
    bool ok = true;
    for (uint64_t start = 0; ok && start < elements; start += TILE) {
        size_t count = fa_min(elements - start, TILE);
        memcpy(tile, (const char *)base + start * width, count * width);
        for (uint32_t i = 0; i < chain->length; i++) {
            add_delta(chain, (const char *)chain->bytes + i * delta_bytes, tile, start, count);
            fa_pager_trim();
        }
        ok = take(context, tile, count * width, err);
    }
    free(tile);
    return ok;
}

#include "clients/c/secure/masker.h"

#include <assert.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/pager.h"

struct fa_masker {
    fa_payload_source source;
    const fa_delta_set *delta;
    fa_mask_cipher *cipher;
    double weight, total_weight;
    bool toward_zero;
    uint64_t check_word;

    /* In the order of the payload. `offsets` ends with the payload's size. */
    fa_tensor *tensors;
    const fa_delta_tensor **deltas;
    uint64_t *offsets;

    fa_digest *digests; /* of the first `windows_made` windows */
    uint64_t windows_made;
};

/* The last tensor that starts at or before that offset, which is within the payload. */
static size_t tensor_at(const fa_masker *masker, uint64_t offset)
{
    size_t low = 0, high = masker->delta->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(masker->offsets[middle] <= offset ? &low : &high) = middle;
    }
    return low;
}

static bool make_words(fa_masker *masker, const fa_delta_tensor *tensor, uint64_t first, size_t count,
                       uint8_t *words, fa_error *err)
{
    size_t word_size = fa_dtype_size(tensor->format.word);
    double factor = fa_word_factor(&tensor->format, masker->weight, masker->total_weight);
    double delta[FA_DELTA_TILE];
    fa_pager_trim();
    for (size_t done = 0; done < count; done += FA_DELTA_TILE) {
        size_t length = fa_min(FA_DELTA_TILE, count - done);
        fa_delta_set_read(masker->delta, tensor, first + done, length, delta);
        fa_secure_round(delta, length, factor, masker->toward_zero, tensor->format.word,
                        words + done * word_size);
    }
    uint64_t stream = (uint64_t)(tensor - masker->delta->tensors) + 1;
    return fa_mask_cipher_apply(masker->cipher, stream, first, word_size, words, count, err);
}

static bool check_repeatable(fa_masker *masker, uint64_t number, fa_digest digest, fa_error *err)
{
    assert(number <= masker->windows_made);
    if (number == masker->windows_made) {
        masker->digests[masker->windows_made++] = digest;
    }
    return fa_digest_equal(masker->digests[number], digest) ||
           fa_fail(err, FA_UNSAFE, "the update or its base model changed during the upload");
}

static bool fill(fa_payload_source *source, uint64_t offset, uint8_t *window, size_t size, fa_error *err)
{
    fa_masker *masker = FA_OWNER(source, fa_masker, source);
    uint64_t at = offset, end = offset + size;
    for (size_t k = tensor_at(masker, offset); at < end; k++) {
        uint64_t stop = fa_min(masker->offsets[k + 1], end);
        size_t word_size = fa_dtype_size(masker->tensors[k].dtype);
        if (!make_words(masker, masker->deltas[k], (at - masker->offsets[k]) / word_size,
                        (stop - at) / word_size, window + (at - offset), err)) {
            return false;
        }
        at = stop;
    }
    return check_repeatable(masker, offset / FA_PAYLOAD_WINDOW, fa_digest_of(window, size), err);
}

/* Wide words come first, so every word is aligned, and none spans two windows. */
static bool lay_out(fa_masker *masker, fa_error *err)
{
    const fa_delta_set *delta = masker->delta;
    masker->tensors = calloc(delta->count + 1, sizeof *masker->tensors);
    masker->deltas = calloc(delta->count + 1, sizeof *masker->deltas);
    masker->offsets = calloc(delta->count + 1, sizeof *masker->offsets);
    if (!masker->tensors || !masker->deltas || !masker->offsets) {
        return fa_fail_memory(err);
    }
    static const fa_dtype words[] = {FA_U64, FA_U32};
    size_t placed = 0;
    for (size_t w = 0; w < FA_COUNT(words); w++) {
        for (const fa_delta_tensor *tensor = delta->tensors; tensor < delta->tensors + delta->count;
             tensor++) {
            if (tensor->format.word == words[w]) {
                const fa_tensor *base = tensor->base;
                masker->deltas[placed] = tensor;
                masker->tensors[placed] =
                    (fa_tensor){base->name, words[w], FA_DENSE, base->rank, base->shape};
                masker->offsets[placed + 1] =
                    masker->offsets[placed] + fa_tensor_dense_bytes(&masker->tensors[placed]);
                placed++;
            }
        }
    }
    masker->digests = calloc(masker->offsets[placed] / FA_PAYLOAD_WINDOW + 1, sizeof *masker->digests);
    return masker->digests || fa_fail_memory(err);
}

fa_masker *fa_masker_create(const fa_delta_set *delta, const fa_site_masks *masks, double weight,
                            bool toward_zero, fa_error *err)
{
    fa_masker *masker = malloc(sizeof *masker);
    if (!masker) {
        fa_fail_memory(err);
        return NULL;
    }
    *masker = (fa_masker){.source = {fill},
                          .delta = delta,
                          .cipher = fa_mask_cipher_create(masks->masks, masks->count, err),
                          .weight = weight,
                          .total_weight = masks->total_weight,
                          .toward_zero = toward_zero,
                          .check_word = 1};
    if (!masker->cipher || !lay_out(masker, err) ||
        !fa_mask_cipher_apply(masker->cipher, FA_CHECK_STREAM, 0, sizeof masker->check_word,
                              &masker->check_word, 1, err)) {
        fa_masker_free(masker);
        return NULL;
    }
    return masker;
}

void fa_masker_free(fa_masker *masker)
{
    if (masker) {
        fa_mask_cipher_free(masker->cipher);
        free(masker->tensors);
        free(masker->deltas);
        free(masker->offsets);
        free(masker->digests);
        free(masker);
    }
}

const fa_tensor *fa_masker_tensors(const fa_masker *masker)
{
    return masker->tensors;
}

uint64_t fa_masker_check_word(const fa_masker *masker)
{
    return masker->check_word;
}

fa_payload_source *fa_masker_source(fa_masker *masker)
{
    return &masker->source;
}

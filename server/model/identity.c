#include "server/model/identity.h"

#include <string.h>

#include "core/names.h"

static fa_digest chain(fa_digest before, const void *data, size_t size)
{
    fa_digest pair[] = {before, fa_digest_of(data, size)};
    return fa_digest_of(pair, sizeof pair);
}

static fa_digest digest_pair(const char *first, const char *second)
{
    return chain(fa_digest_of(first, strlen(first)), second, strlen(second));
}

static void mix_in(fa_digest *digest, fa_digest part)
{
    for (size_t i = 0; i < sizeof digest->bytes; i++) {
        digest->bytes[i] ^= part.bytes[i];
    }
}

bool fa_is_lasting_metadata(const char *key)
{
    return strncmp(key, FA_META_PREFIX, strlen(FA_META_PREFIX)) != 0 || strcmp(key, FA_META_ROLES) == 0;
}

bool fa_copy_metadata(fa_model *model, const fa_model *source, bool (*is_wanted)(const char *key),
                      fa_error *err)
{
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(source, &count);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = !is_wanted(pairs[i].key) || fa_model_set_metadata(model, pairs[i].key, pairs[i].value, err);
    }
    return ok;
}

fa_digest fa_model_header_digest(const fa_model *model)
{
    fa_digest digest = {0};
    for (size_t i = 0; i < fa_model_count(model); i++) {
        const fa_tensor *tensor = &fa_model_tensors(model)[i];
        mix_in(&digest, chain(digest_pair(tensor->name, fa_name_dtype(tensor->dtype)), tensor->shape,
                              tensor->rank * sizeof *tensor->shape));
    }
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(model, &count);
    for (size_t i = 0; i < count; i++) {
        if (fa_is_lasting_metadata(pairs[i].key)) {
            mix_in(&digest, digest_pair(pairs[i].key, pairs[i].value));
        }
    }
    return digest;
}

bool fa_model_fingerprint(const fa_model *model, fa_digest *fingerprint, fa_error *err)
{
    fa_hasher *hasher = fa_hasher_create(err);
    if (!hasher) {
        return false;
    }
    *fingerprint = (fa_digest){0};
    for (size_t i = 0; i < fa_model_count(model); i++) {
        const fa_tensor *tensor = &fa_model_tensors(model)[i];
        uint64_t kind[] = {tensor->dtype, tensor->rank};
        fa_hasher_reset(hasher);
        fa_hasher_add(hasher, tensor->name, strlen(tensor->name) + 1);
        fa_hasher_add(hasher, kind, sizeof kind);
        fa_hasher_add(hasher, tensor->shape, tensor->rank * sizeof *tensor->shape);
        fa_hasher_add(hasher, tensor->values, fa_tensor_dense_bytes(tensor));
        mix_in(fingerprint, fa_hasher_digest(hasher));
    }
    fa_hasher_free(hasher);
    return true;
}

#include "core/files/hf/packed.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "core/checked.h"
#include "core/files/hf/files.h"
#include "core/names.h"

enum {
    PART_TEXT = 512 << 10,
    PART_BYTES = PART_TEXT / 4 * 3,
};

static fa_name key_of(const char *name, size_t part)
{
    return fa_name_of(FA_META_HF_PACKED "%s.%zu", name, part);
}

bool fa_hf_pack(fa_model *model, const char *name, const void *bytes, size_t size, fa_error *err)
{
    if (size > FA_HF_MAX_UNPACKED) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "it is over the limit of %s",
                       fa_name_bytes(FA_HF_MAX_UNPACKED).text);
    }
    uLongf packed_size = compressBound(size);
    uint8_t *packed = malloc(packed_size);
    uint8_t *text = malloc(PART_TEXT + 1);
    bool ok = (packed && text && compress(packed, &packed_size, bytes, size) == Z_OK) || fa_fail_memory(err);
    for (size_t at = 0; ok && at < packed_size; at += PART_BYTES) {
        EVP_EncodeBlock(text, packed + at, (int)fa_min(packed_size - at, PART_BYTES));
        ok = fa_model_set_metadata(model, key_of(name, at / PART_BYTES).text, (char *)text, err);
    }
    free(text);
    free(packed);
    return ok;
}

bool fa_hf_has_packed(const fa_model *model, const char *name)
{
    return fa_model_get_metadata(model, key_of(name, 0).text) != NULL;
}

/* The stream marks its own end, so the zeros that base64's padding leaves after it do no harm. */
static bool inflate_parts(const fa_model *model, const char *name, z_stream *stream, uint8_t *packed)
{
    int status = Z_OK;
    for (size_t part = 0; status == Z_OK && stream->avail_in == 0; part++) {
        const char *text = fa_model_get_metadata(model, key_of(name, part).text);
        int size = text ? EVP_DecodeBlock(packed, (const uint8_t *)text, (int)strlen(text)) : -1;
        if (size < 0) {
            return false;
        }
        stream->next_in = packed;
        stream->avail_in = (uInt)size;
        status = inflate(stream, Z_NO_FLUSH);
    }
    return status == Z_STREAM_END;
}

char *fa_hf_unpack(const fa_model *model, const char *name, size_t *size, fa_error *err)
{
    char *bytes = malloc(FA_HF_MAX_UNPACKED); /* only the pages that are written take memory */
    uint8_t *packed = malloc(FA_MAX_METADATA_ENTRY);
    z_stream stream = {.next_out = (Bytef *)bytes, .avail_out = FA_HF_MAX_UNPACKED};
    bool ok = ((bytes && packed && inflateInit(&stream) == Z_OK) || fa_fail_memory(err)) &&
              (inflate_parts(model, name, &stream, packed) ||
               fa_fail(err, FA_CORRUPT, "it is damaged, or over the limit of %s",
                       fa_name_bytes(FA_HF_MAX_UNPACKED).text));
    *size = stream.total_out;
    inflateEnd(&stream);
    free(packed);
    if (!ok) {
        free(bytes);
        return NULL;
    }
    return bytes;
}

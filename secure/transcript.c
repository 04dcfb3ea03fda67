#include "secure/transcript.h"

#include <assert.h>
#include <endian.h>
#include <openssl/evp.h>
#include <string.h>

#include "secure/primitives.h"

static const char PROTOCOL_NAME[] = "fedagg secure 1";

fa_field fa_field_bytes(const void *data, size_t size)
{
    return (fa_field){.data = data, .size = size};
}

fa_field fa_field_text(const char *text)
{
    return fa_field_bytes(text, strlen(text));
}

fa_field fa_field_u64(uint64_t value)
{
    fa_field field = {.size = sizeof value};
    value = htobe64(value);
    memcpy(field.number, &value, sizeof value);
    return field;
}

fa_field fa_field_f64(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return fa_field_u64(bits);
}

fa_field fa_field_hash(const fa_sha256 *hash)
{
    return fa_field_bytes(hash->bytes, sizeof hash->bytes);
}

fa_field fa_field_sites(const fa_site_list *list)
{
    return fa_field_bytes(list->indices, list->count);
}

static void drop_digest(fa_transcript *transcript)
{
    EVP_MD_CTX_free(transcript->digest);
    transcript->digest = NULL;
}

static void add_bytes(fa_transcript *transcript, const void *data, size_t size)
{
    if (transcript->digest && EVP_DigestUpdate(transcript->digest, data, size) != 1) {
        drop_digest(transcript);
    }
}

static void add_length(fa_transcript *transcript, size_t length)
{
    assert(length <= UINT32_MAX); /* every item comes from one message, or is a hash */
    uint32_t encoded = htobe32((uint32_t)length);
    add_bytes(transcript, &encoded, sizeof encoded);
}

fa_transcript fa_transcript_begin(const char *label)
{
    fa_transcript transcript = {EVP_MD_CTX_new()};
    if (transcript.digest && EVP_DigestInit_ex(transcript.digest, EVP_sha256(), NULL) != 1) {
        drop_digest(&transcript);
    }
    fa_transcript_add(&transcript, fa_field_text(PROTOCOL_NAME));
    fa_transcript_add(&transcript, fa_field_text(label));
    return transcript;
}

void fa_transcript_add(fa_transcript *transcript, fa_field field)
{
    add_length(transcript, field.size);
    add_bytes(transcript, field.data ? field.data : field.number, field.size);
}

void fa_transcript_add_list(fa_transcript *transcript, const fa_field *fields, size_t count)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++) {
        length += sizeof(uint32_t) + fields[i].size;
    }
    add_length(transcript, length);
    for (size_t i = 0; i < count; i++) {
        fa_transcript_add(transcript, fields[i]);
    }
}

bool fa_transcript_end(fa_transcript *transcript, fa_sha256 *hash, fa_error *err)
{
    bool ok = transcript->digest && EVP_DigestFinal_ex(transcript->digest, hash->bytes, NULL) == 1;
    drop_digest(transcript);
    return ok || fa_fail_openssl(err, "hash");
}

bool fa_hash_fields(const char *label, const fa_field *fields, size_t count, fa_sha256 *hash, fa_error *err)
{
    fa_transcript transcript = fa_transcript_begin(label);
    for (size_t i = 0; i < count; i++) {
        fa_transcript_add(&transcript, fields[i]);
    }
    return fa_transcript_end(&transcript, hash, err);
}

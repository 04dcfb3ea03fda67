/* The protocol's `fields` and `hash`: SHA-256 of a label and a list of items, each with its length. One
 * thread at a time uses a transcript. A field borrows its bytes. */
#pragma once

#include "fedagg/error.h"
#include "secure/protocol.h"

typedef struct {
    const void *data; /* NULL if the bytes are in `number` */
    size_t size;
    uint8_t number[8];
} fa_field;

fa_field fa_field_bytes(const void *data, size_t size);
fa_field fa_field_text(const char *text);
fa_field fa_field_u64(uint64_t value);
fa_field fa_field_f64(double value);
fa_field fa_field_hash(const fa_sha256 *hash);
fa_field fa_field_sites(const fa_site_list *list);

/* hash(label, fields...) */
bool fa_hash_fields(const char *label, const fa_field *fields, size_t count, fa_sha256 *hash, fa_error *err);
#define FA_HASH(hash, err, label, ...)                                                                       \
    fa_hash_fields((label), (const fa_field[]){__VA_ARGS__},                                                 \
                   sizeof((const fa_field[]){__VA_ARGS__}) / sizeof(fa_field), (hash), (err))

/* The same hash, of items that come one by one. A failure is kept until fa_transcript_end reports it. */
typedef struct {
    struct evp_md_ctx_st *digest; /* NULL after a failure */
} fa_transcript;

fa_transcript fa_transcript_begin(const char *label);
void fa_transcript_add(fa_transcript *transcript, fa_field field);
/* Adds one item, whose bytes are fields(fields...). */
void fa_transcript_add_list(fa_transcript *transcript, const fa_field *fields, size_t count);
/* Call it exactly once, because it frees the transcript. */
bool fa_transcript_end(fa_transcript *transcript, fa_sha256 *hash, fa_error *err);

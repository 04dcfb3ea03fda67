/* A buffer that grows with what is put in it, and may draw on a quota that many threads share. One thread at
 * a time uses a buffer, and the quota must outlive it. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

typedef struct {
    _Atomic int64_t room; /* bytes */
} fa_quota;

typedef struct {
    fa_quota *quota; /* NULL for none */
    size_t exempt;   /* up to this size the buffer takes nothing from the quota */
    uint8_t *data;
    size_t size, capacity;
} fa_buffer;

/* Adds room for `size` bytes, at least one, and returns it. Fails with FA_BUSY or FA_NO_MEMORY. */
uint8_t *fa_buffer_extend(fa_buffer *buffer, size_t size, fa_error *err);
bool fa_buffer_append(fa_buffer *buffer, const void *data, size_t size, fa_error *err);
/* Whether it draws on a quota that has less than `reserve` left. */
bool fa_buffer_is_crowding(const fa_buffer *buffer, int64_t reserve);
/* Removes bytes from the front. A buffer that this empties gives its memory back. */
void fa_buffer_drop(fa_buffer *buffer, size_t size);
void fa_buffer_clear(fa_buffer *buffer); /* frees its memory; it can be used again */

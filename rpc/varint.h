/* The little of protobuf's encoding that the transport reads and writes by itself. Any thread may call it. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FA_VARINT_MAX = 10
};

/* Returns the bytes read, or 0 if no varint ends within `size` bytes. */
static inline size_t fa_varint_read(const uint8_t *data, size_t size, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < size && i < FA_VARINT_MAX; i++) {
        *value |= (uint64_t)(data[i] & 0x7f) << (7 * i);
        if (data[i] < 0x80) {
            return i + 1;
        }
    }
    return 0;
}

static inline size_t fa_varint_write(uint8_t *data, uint64_t value)
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) {
        data[size++] = (uint8_t)(value | 0x80);
    }
    data[size++] = (uint8_t)value;
    return size;
}

/* What comes before the length of a `bytes` field. */
static inline uint64_t fa_bytes_tag(uint32_t field)
{
    return (uint64_t)field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
}

/* Large zeroed buffers that come straight from the system, in huge pages where it has them. The caller owns
 * each buffer, and must remember its size. Any thread may call these functions. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

void *fa_pages_map(uint64_t size, fa_error *err); /* a size of 0 is allowed */
void fa_pages_unmap(void *pages, uint64_t size);  /* accepts NULL */

/* memcpy for bytes that will leave the cache before they are read: where it is faster, they go around it. */
void fa_pages_copy_cold(void *to, const void *from, size_t size);

/* The layout of a delta, which under --download-compression turns one version into the next. For each tensor
 * that has a part in it, in the schema's order, a delta has a scale for each block and then a code for each
 * value. It is the same bytes in memory, in its file and on the wire. Any thread may call these functions. */
#pragma once

#include "server/model/schema.h"

/* Returns the size of that tensor's part, or 0 if it has none, and so travels whole. */
uint64_t fa_delta_part_bytes(const fa_schema_rules *rules, const fa_entry *entry);

/* These return where the block that begins at element `first` lies, within the tensor's part. */
uint64_t fa_delta_scales_at(uint64_t first);
uint64_t fa_delta_codes_at(const fa_entry *entry, uint64_t first);

/* Makes a part say that its tensor stays as it is. `part` may be paged. */
void fa_delta_clear_part(const fa_entry *entry, char *part);

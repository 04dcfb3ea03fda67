/* Reads and writes counts, sizes and durations as people type them. Each parser reads all of its text,
 * or fails with FA_INVALID. These functions keep no state, so any thread may call them. */
#pragma once

#include "core/names.h"

bool fa_parse_count(const char *text, uint64_t *count, fa_error *err);

/* "512M", "2 GiB", "1.5GB", in either case. As in coreutils, M and MiB are 2^20 and MB is 10^6. */
bool fa_parse_size(const char *text, uint64_t *bytes, fa_error *err);

/* "90s", "1h30m", "0.5s", "250ms". A number alone is seconds. */
bool fa_parse_duration(const char *text, uint64_t *nanoseconds, fa_error *err);

/* These write a value exactly, in the largest unit that divides: "512MiB", "90s". */
fa_name fa_spell_size(uint64_t bytes);
fa_name fa_spell_duration(uint64_t nanoseconds);

/* A progress bar on standard error. It appears only on a terminal, and only once a transfer has taken a
 * while. Only the main thread uses it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool enabled, visible;
    uint64_t started_at, drawn_at;
    uint64_t started_from, done; /* bytes */
} fa_progress;

/* Whether the descriptor is a terminal that understands the codes for erasing text. */
bool fa_can_redraw(int fd);
void fa_progress_update(fa_progress *progress, uint64_t done, uint64_t total);
/* Leaves the line empty, for a message. The next update draws the bar again. */
void fa_progress_clear(fa_progress *progress);

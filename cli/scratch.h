/* Keeps a command that reads a model within a few tens of MiB. Only the main thread uses it. */
#pragma once

/* Turns the pager on. Scratch files go to $TMPDIR, or else to /var/tmp, since /tmp is often kept in memory.
 */
void fa_scratch_enable(void);

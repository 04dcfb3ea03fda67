/* Lets a command remove its unfinished files when a signal ends it. Only the main thread uses it. */
#pragma once

#include <signal.h>

/* Makes every signal wait, and returns the mask to restore. */
sigset_t fa_signals_block(void);
void fa_signals_restore(const sigset_t *before);

/* The handler runs once, and must raise the signal again. A signal that has a handler already keeps it, and
 * one that is ignored, as under nohup, stays so. */
void fa_signals_catch_fatal(void (*handler)(int number));

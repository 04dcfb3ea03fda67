/* What a simulation says of itself: each step if it is asked to, and the first broken promise. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void story_begin(uint64_t seed, bool told);
void story_tell(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Ends the program. */
_Noreturn void story_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define EXPECT(condition, ...) ((condition) ? (void)0 : story_fail(__VA_ARGS__))

/* realloc, for the simulation's own memory: no fault is injected into it. */
void *story_allocate(void *memory, size_t size);

/* The simulation's only source of randomness: SplitMix64. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} chance;

static inline uint64_t chance_next(chance *self)
{
    uint64_t bits = self->state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* From `least` to `most`, both included. */
static inline uint64_t chance_between(chance *self, uint64_t least, uint64_t most)
{
    return least + chance_next(self) % (most - least + 1);
}

/* Never, if `odds` is 0. */
static inline bool chance_one_in(chance *self, uint64_t odds)
{
    return odds > 0 && chance_next(self) % odds == 0;
}

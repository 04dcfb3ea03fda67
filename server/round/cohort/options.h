/* The options that say whether and how the clients of each round are selected. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool on;
    const char *roster; /* the path of a file of names, or NULL */
    uint64_t seed;
    double over_selection;
    uint64_t abandon_after; /* in nanoseconds */
} fa_cohort_options;

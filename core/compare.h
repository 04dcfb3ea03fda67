/* Three-way comparisons, for qsort and bsearch. Any thread may call these. */
#pragma once

#include <string.h>

/* Gives -1, 0 or 1 for two numbers, or two pointers into one array. It evaluates each twice. */
#define FA_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* For an array of doubles. */
static inline int fa_compare_doubles(const void *a, const void *b)
{
    return FA_COMPARE(*(const double *)a, *(const double *)b);
}

/* For an array of pointers to text. */
static inline int fa_compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

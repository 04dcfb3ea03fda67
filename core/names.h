/* The one place where names are spelled, so that errors, logs, metric labels, traces and saved state agree.
 * Any thread may call these functions. */
#pragma once

#include "fedagg/tensor.h"

enum {
    FA_MAX_CLIENT_NAME = 128 /* bytes */
};

/* Returned by value, so `fa_name_x(...).text` can be an argument. A name that is too long is cut short. */
typedef struct {
    char text[160];
} fa_name;

const char *fa_name_dtype(fa_dtype dtype);    /* "f32"; "unknown" outside the enum */
const char *fa_name_layout(fa_layout layout); /* "sparse" */

fa_name fa_name_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

fa_name fa_name_call(const char *op, const char *const *arguments, size_t count); /* FedAvg(f32, sparse) */
fa_name fa_name_path(const char *parent, const char *child); /* Push::Fold; the child alone under "" */
fa_name fa_name_shape(const uint64_t *shape, size_t rank);   /* [2, 3] */
fa_name fa_name_real(double number);            /* 0.1, in as few digits as give the number back */
fa_name fa_name_bytes(uint64_t bytes);          /* 97.3 MiB */
fa_name fa_name_duration(uint64_t nanoseconds); /* 1.25 s */

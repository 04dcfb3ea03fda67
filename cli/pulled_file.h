/* The safetensors file that `fedagg pull` writes as the bytes come. It has a temporary name until it is
 * whole, and a signal that ends the program removes it. Only the main thread uses it, and there is one at a
 * time. */
#pragma once

#include "clients/c/sink.h"
#include "core/fs.h"

/* A further name of a tied tensor repeats these bytes of the file. */
typedef struct {
    uint64_t offset, size;
} fa_tied_copy;

typedef struct {
    fa_sink sink;
    const fa_path *destination;
    bool is_open;
    fa_temp_file file;
    fa_tied_copy *copies;
    size_t copy_count;
} fa_pulled_file;

/* Creates nothing yet, since the pull may first wait a long time. It borrows the path. */
void fa_pulled_file_init(fa_pulled_file *self, const fa_path *destination);
/* Gives the file its name if `keep`, and otherwise removes it. Returns whether it has its name. */
bool fa_pulled_file_end(fa_pulled_file *self, bool keep, fa_error *err);

/* A file of lines that is only appended to, and that anyone may rotate by moving, removing or emptying it.
 * The cost log owns it, and only that log's writer thread appends. */
#pragma once

#include "core/fs.h"

typedef struct {
    fa_path path;
    int fd;
    uint64_t limit; /* bytes; a file that would pass it becomes PATH.1, in place of the last such */
} fa_log_file;

/* Close it even if this fails. */
bool fa_log_file_open(fa_log_file *file, const char *path, uint64_t limit, fa_error *err);
void fa_log_file_close(fa_log_file *file);

/* Whole lines. After a failure the file has none of them, and a later call may succeed. */
bool fa_log_file_append(fa_log_file *file, const char *text, size_t size, fa_error *err);

/* File operations that either finish or say why they did not. The daemon stores everything through them. Any
 * thread may call them, and they block. The caller owns each descriptor and temporary file. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

typedef struct {
    char text[PATH_MAX];
} fa_path;

/* A path that is too long comes back empty, which no operation accepts. */
fa_path fa_path_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The path itself if it exists, and otherwise the nearest of its parents that does. */
fa_path fa_path_nearest(const char *path);

/* Returns a descriptor that closes on exec, or -1. A file that it creates is for its owner only. */
int fa_fs_open(const char *path, int flags, fa_error *err);
void fa_fs_close(int fd); /* accepts -1 */

/* Errors from these name no file: the caller knows it. Reading past the end is FA_CORRUPT. */
bool fa_fs_size(int fd, uint64_t *size, fa_error *err);
bool fa_fs_read(int fd, void *data, size_t size, uint64_t offset, fa_error *err);
bool fa_fs_write(int fd, const void *data, size_t size, uint64_t offset, fa_error *err);
bool fa_fs_truncate(int fd, uint64_t size, fa_error *err);
bool fa_fs_sync(int fd, fa_error *err);

typedef struct {
    uint64_t size, free; /* bytes */
} fa_space;

/* Of the file system that holds `path`. */
bool fa_fs_space(const char *path, fa_space *space, fa_error *err);

bool fa_fs_sync_directory(const char *path, fa_error *err);
/* With its parents, and durably. It may exist already. */
bool fa_fs_make_directory(const char *path, fa_error *err);
/* The same, but if it creates the last directory of the path, only the owner can enter that. */
bool fa_fs_make_private_directory(const char *path, fa_error *err);
/* Takes away the permissions of the group and of others. A device, or a path that does not exist, is left
 * alone. */
bool fa_fs_make_private(const char *path, fa_error *err);
/* Whether that errno is how a file system says that it lacks a feature, such as modes or links. */
bool fa_fs_is_unsupported(int number);
/* Calls `visit` with each entry's name until it returns false. */
bool fa_fs_list(const char *path, bool (*visit)(void *context, const char *name, fa_error *err),
                void *context, fa_error *err);

/* Gives `take` all of a file's bytes, in pieces. Fails with FA_NOT_FOUND if there is no such file. */
bool fa_fs_scan(const char *path, bool (*take)(void *context, const void *data, size_t size, fa_error *err),
                void *context, fa_error *err);

/* The file need not exist. Sync the directory afterwards. */
bool fa_fs_remove(const char *path, fa_error *err);
/* Within one file system. Sync the directory afterwards. */
bool fa_fs_move(const char *from, const char *to, fa_error *err);

/* A file that appears whole and synced under its name, or not at all. Until then its name ends in this: */
#define FA_TEMP_FILE_SUFFIX ".draft"

typedef struct {
    int fd;
    uint64_t size;
    fa_path path, temp_path;
} fa_temp_file;

/* The first makes a file for its owner only. The second leaves the mode to the umask, and is for models. */
bool fa_temp_file_begin(fa_temp_file *file, const char *path, fa_error *err);
bool fa_temp_file_begin_shared(fa_temp_file *file, const char *path, fa_error *err);
bool fa_temp_file_append(fa_temp_file *file, const void *data, size_t size, fa_error *err);
bool fa_temp_file_append_file(fa_temp_file *file, const char *path, fa_error *err);
/* Gives the file its name if `keep`, and otherwise removes it. Returns whether it has its name. */
bool fa_temp_file_end(fa_temp_file *file, bool keep, fa_error *err);
/* Writes that text and a newline in the same way. */
bool fa_temp_file_text(const char *path, const char *text, fa_error *err);

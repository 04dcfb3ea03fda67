/* What a disk would hold if the power went now.
 *
 * The real files, in a folder in memory, stand for the page cache. This follows each change to them, and
 * promises as little as POSIX does: until a file is synced any part of any write to it may be lost, and until
 * a directory is synced any of its new, renamed or removed names, in any order. */
#pragma once

#include <stddef.h>

#include "chance.h"

typedef struct platter platter;
typedef struct node node; /* a file, directory or link */

platter *platter_create(const char *root, chance *dice); /* the root exists, and is empty */
void platter_free(platter *self);                        /* and empties the root */

node *platter_find(platter *self, const char *path); /* or NULL */
node *platter_add_file(platter *self, const char *path);
void platter_add_directory(platter *self, const char *path);
void platter_add_link(platter *self, const char *path, const char *target);
void platter_rename(platter *self, const char *from, const char *to);
void platter_remove(platter *self, const char *path);

void platter_write(node *file, const void *data, size_t size, size_t offset);
void platter_resize(node *file, size_t size);
void platter_sync(platter *self, node *file);
/* As on Linux, what could not be written is forgotten, and a later sync succeeds without it. */
void platter_fail_sync(platter *self, node *file);

/* Replaces the real files with what survives. */
void platter_cut_power(platter *self);

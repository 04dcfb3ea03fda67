/* The dashboard's files from page/, which are built into the program. They are constants. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *name; /* its path: "/page.css" */
    const unsigned char *bytes;
    size_t size;
} fa_asset;

/* NULL if there is none at that path. "/" is the page itself. */
const fa_asset *fa_asset_at(const char *path);
const char *fa_asset_content_type(const fa_asset *asset);

#include "server/api/http/assets.h"

#include <string.h>

#include "core/registry.h"
#include "page.inc"

const fa_asset *fa_asset_at(const char *path)
{
    static const fa_registry registry = FA_REGISTRY("file", assets);
    return fa_registry_find(&registry, strcmp(path, "/") == 0 ? "/index.html" : path);
}

const char *fa_asset_content_type(const fa_asset *asset)
{
    static const struct file_type {
        const char *name, *content_type;
    } types[] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    static const fa_registry registry = FA_REGISTRY("file type", types);
    const char *extension = strrchr(asset->name, '.');
    const struct file_type *type = extension ? fa_registry_find(&registry, extension) : NULL;
    return type ? type->content_type : "application/octet-stream";
}

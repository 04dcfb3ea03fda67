#include "dataset.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

enum {
    IDX_BYTES = 0x0800, /* a file starts with this plus its rank, then its axes, all big-endian */
    MAX_RANK = 3,
    MAX_EXAMPLES = 1 << 20,
};

typedef struct {
    const char *name;
    uint32_t rank;
    size_t item_size;
} file_kind;

static const file_kind image_file = {"images", 3, PIXELS};
static const file_kind label_file = {"labels", 1, 1};

/* The number of items, or 0 if this is not a file of that kind. */
static size_t read_header(gzFile file, const file_kind *kind)
{
    uint32_t header[1 + MAX_RANK];
    if (gzfread(header, sizeof *header, 1 + kind->rank, file) != 1 + kind->rank ||
        ntohl(header[0]) != IDX_BYTES + kind->rank) {
        return 0;
    }
    size_t item_size = 1;
    for (size_t axis = 1; axis < kind->rank; axis++) {
        item_size *= ntohl(header[1 + axis]);
    }
    return item_size == kind->item_size && ntohl(header[1]) <= MAX_EXAMPLES ? ntohl(header[1]) : 0;
}

static void *read_shard(gzFile file, const file_kind *kind, size_t shard, size_t shards, size_t *count)
{
    size_t total = read_header(file, kind);
    size_t first = total * shard / shards;
    *count = total * (shard + 1) / shards - first;
    void *items = *count > 0 ? calloc(*count, kind->item_size) : NULL;
    if (!items || gzseek(file, (z_off_t)(first * kind->item_size), SEEK_CUR) < 0 ||
        gzfread(items, kind->item_size, *count, file) != *count) {
        free(items);
        return NULL;
    }
    return items;
}

static void *load_shard(const char *part, const file_kind *kind, size_t shard, size_t shards, size_t *count,
                        fa_error *err)
{
    const char *folder = getenv("FASHION_MNIST_DIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s-idx%u-ubyte.gz",
             folder ? folder : "/usr/share/datasets/fashion-mnist", part, kind->name, kind->rank);
    gzFile file = gzopen(path, "rb");
    if (!file) {
        fa_error_set_errno(err, "cannot open %s (Debian has it in dataset-fashion-mnist)", path);
        return NULL;
    }
    void *items = read_shard(file, kind, shard, shards, count);
    gzclose(file);
    if (!items) {
        fa_error_set(err, FA_CORRUPT, "cannot read Fashion-MNIST %s from %s", kind->name, path);
    }
    return items;
}

bool dataset_load(dataset *data, const char *part, size_t shard, size_t shards, fa_error *err)
{
    *data = (dataset){0};
    size_t label_count = 0;
    data->images = load_shard(part, &image_file, shard, shards, &data->count, err);
    data->labels = data->images ? load_shard(part, &label_file, shard, shards, &label_count, err) : NULL;
    if (!data->labels) {
        return false;
    }
    if (label_count != data->count) {
        return fa_fail(err, FA_CORRUPT, "there are %zu labels for %zu images", label_count, data->count);
    }
    for (size_t i = 0; i < data->count; i++) {
        if (data->labels[i] >= CLASSES) {
            return fa_fail(err, FA_CORRUPT, "label %u is not one of the %d classes", data->labels[i],
                           CLASSES);
        }
    }
    return true;
}

void dataset_clear(dataset *data)
{
    free(data->images);
    free(data->labels);
    *data = (dataset){0};
}

/* Fashion-MNIST: grey 28 x 28 pictures of ten kinds of clothing, in gzipped IDX files. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <fedagg/error.h>

enum {
    PIXELS = 28 * 28,
    CLASSES = 10,
};

typedef struct {
    size_t count;
    uint8_t (*images)[PIXELS];
    uint8_t *labels;
} dataset;

/* Reads share `shard`, counted from 0, of `shards` equal shares of "train" or "t10k". The files are in
 * $FASHION_MNIST_DIR, or else where Debian puts them. Call dataset_clear even if it fails. */
bool dataset_load(dataset *data, const char *part, size_t shard, size_t shards, fa_error *err);
void dataset_clear(dataset *data);

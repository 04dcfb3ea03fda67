/* Stands in for libFuzzer, with any compiler: runs each file of a folder, and then the same mutations of it
 * on every run. After a failure, the last line of the output names the file. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/files/mapping.h"
#include "core/fs.h"
#include "tests/fuzz/support/input.h"

enum {
    MUTATIONS = 150, /* of each file */
    MOST_EDITS = 3,
};

typedef struct {
    const char *path;
    size_t files;
} folder;

static size_t below(uint64_t *state, size_t bound)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (size_t)(*state >> 33) % bound;
}

/* Returns the new size, which is no larger, and not 0. */
static size_t edit(uint64_t *random, uint8_t *bytes, size_t size)
{
    static const uint8_t edges[] = {0, 1, 0x7f, 0x80, 0xff, '9', ' '};
    size_t at = below(random, size);
    size_t from = below(random, size);
    switch (below(random, 8)) {
    case 0:
        return at + 1;
    case 1:
        memmove(bytes + at, bytes + from, below(random, fa_min(size - fa_max(at, from), 16)) + 1);
        return size;
    case 2:
    case 3:
        bytes[at] = edges[below(random, sizeof edges)];
        return size;
    default:
        bytes[at] ^= (uint8_t)(1 << below(random, 8));
        return size;
    }
}

/* The input ends where its allocation does, so that a sanitizer sees a read past it. */
static void run(const fa_mapping *seed, uint64_t *random, size_t edits)
{
    uint8_t *bytes = malloc(seed->size);
    fuzz_require(bytes, "there is memory");
    memcpy(bytes, seed->bytes, seed->size);
    size_t size = seed->size;
    for (size_t i = 0; i < edits; i++) {
        size = edit(random, bytes, size);
    }
    LLVMFuzzerTestOneInput(memmove(bytes + seed->size - size, bytes, size), size);
    free(bytes);
}

static bool run_file(void *context, const char *name, fa_error *err)
{
    folder *seeds = context;
    fa_mapping seed;
    if (!fa_mapping_open(&seed, fa_path_of("%s/%s", seeds->path, name).text, err)) {
        return false;
    }
    fprintf(stderr, "%s\n", name);
    uint64_t random = seed.size;
    for (size_t i = 0; seed.size > 0 && i <= MUTATIONS; i++) {
        run(&seed, &random, i == 0 ? 0 : below(&random, MOST_EDITS) + 1);
    }
    fa_mapping_close(&seed);
    seeds->files++;
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "Usage: %s FOLDER\n", argv[0]);
        return 2;
    }
    folder seeds = {.path = argv[1]};
    fa_error err = {0};
    fuzz_require_ok(fa_fs_list(seeds.path, run_file, &seeds, &err), &err);
    fuzz_require(seeds.files > 0, "the folder has inputs");
    return 0;
}

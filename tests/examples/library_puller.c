/* For test_library.py. Given a server, a capacity and an offset, it pulls versions 0 and 1 into the same
 * memory, that far into a block, and saves each in the working directory. A failure says whether the memory
 * was touched. */
#include <fedagg/client.h>
#include <stdio.h>
#include <stdlib.h>

static bool pull_and_save(fa_client *client, uint64_t version, void *memory, size_t capacity, fa_error *err)
{
    fa_model *model = fa_client_pull_into(client, version, memory, capacity, err);
    bool ok =
        model &&
        (fa_model_tensors(model)->values == memory || fa_fail(err, FA_INVALID, "the values are elsewhere")) &&
        fa_model_save(model, fa_model_get_metadata(model, FA_META_VERSION), err);
    fa_model_free(model);
    return ok;
}

static bool is_zero(const char *block, size_t size)
{
    while (size > 0 && block[size - 1] == 0) {
        size--;
    }
    return size == 0;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: library-puller HOST:PORT CAPACITY OFFSET\n", stderr);
        return 2;
    }
    size_t capacity = strtoul(argv[2], NULL, 10);
    size_t offset = strtoul(argv[3], NULL, 10);
    char *block = calloc(offset + capacity, 1);
    if (!block) {
        return 1;
    }
    fa_error err;
    fa_client *client = fa_client_open(&(fa_client_options){.server = argv[1]}, &err);
    bool ok = client && pull_and_save(client, 0, block + offset, capacity, &err) &&
              pull_and_save(client, 1, block + offset, capacity, &err);
    if (!ok) {
        fprintf(stderr, "%s: %s\n", is_zero(block, offset + capacity) ? "untouched" : "touched", err.message);
    }
    fa_client_close(client);
    free(block);
    return ok ? 0 : 1;
}

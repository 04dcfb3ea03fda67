/* For test_library.py. It pulls each version given since the one before, starting from the model in FILE. It
 * saves each in the working directory, and prints the bytes that it fetched. */
#include <fedagg/client.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc < 4) {
        fputs("usage: library-follower HOST:PORT FILE VERSION...\n", stderr);
        return 2;
    }
    fa_error err;
    fa_client *client = fa_client_open(&(fa_client_options){.server = argv[1]}, &err);
    fa_model *held = client ? fa_model_load(argv[2], &err) : NULL;
    bool ok = held != NULL;
    for (int i = 3; ok && i < argc; i++) {
        uint64_t fetched;
        fa_model *next = fa_client_pull_since(client, strtoull(argv[i], NULL, 10), held, &fetched, &err);
        fa_model_free(held);
        held = next;
        ok = held && fa_model_save(held, argv[i], &err) && printf("%" PRIu64 "\n", fetched) > 0;
    }
    if (!ok) {
        fprintf(stderr, "%s\n", err.message);
    }
    fa_model_free(held);
    fa_client_close(client);
    return ok ? 0 : 1;
}

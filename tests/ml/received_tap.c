/* Preloaded into the daemon, this records all that its gRPC port decrypts. Each TLS connection's bytes go to
 * a file in the folder that RECEIVED_FOLDER names. It aborts rather than miss a byte. */
#include <dlfcn.h>
#include <limits.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void record(const SSL *ssl, const void *data, size_t size)
{
    const char *folder = getenv("RECEIVED_FOLDER");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d-%p", folder ? folder : ".", (int)getpid(), (const void *)ssl);
    FILE *file = fopen(path, "ae");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0) {
        abort();
    }
}

int SSL_read_ex(SSL *ssl, void *buf, size_t num, size_t *readbytes)
{
    int (*real)(SSL *, void *, size_t, size_t *);
    *(void **)&real = dlsym(RTLD_NEXT, "SSL_read_ex");
    int is_read = real(ssl, buf, num, readbytes);
    if (is_read) {
        record(ssl, buf, *readbytes);
    }
    return is_read;
}

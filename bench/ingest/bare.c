#include "bare.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "child.h"
#include "core/checked.h"
#include "core/clock.h"
#include "core/fs.h"
#include "core/pages.h"
#include "rpc/address.h"
#include "rpc/wire.h"
#include "settings.h"

enum {
    READ_SIZE = 256 << 10,
    SLOTS = 1 + MAX_CONCURRENCY, /* the first is the listener's */
};

typedef struct {
    int file; /* what a source sends; -1 in a sink */
    off_t size;
    const bare_tls *tls;
    size_t count;
    struct pollfd slots[SLOTS];
    off_t sent[SLOTS];
    SSL *ssl[SLOTS];
    uint8_t buffer[READ_SIZE];
} server;

/* The transport gains from this, so its yardstick must too. */
static void limit_unsent(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){FA_WIRE_UNSENT}, sizeof(int));
}

/* Gives whether the connection has more to do. */
static bool transfer(server *self, size_t slot)
{
    int fd = self->slots[slot].fd;
    if (self->tls) {
        return self->ssl[slot] && bare_tls_drain(self->ssl[slot], self->buffer, sizeof self->buffer);
    }
    if (self->file < 0) {
        ssize_t got = recv(fd, self->buffer, sizeof self->buffer, 0);
        return got > 0 || (got < 0 && errno == EAGAIN);
    }
    ssize_t put = sendfile(fd, self->file, &self->sent[slot], (size_t)(self->size - self->sent[slot]));
    return put < 0 ? errno == EAGAIN : self->sent[slot] < self->size;
}

static void serve_ready(server *self)
{
    for (size_t slot = self->count - 1; slot > 0; slot--) {
        if (self->slots[slot].revents && !transfer(self, slot)) {
            SSL_free(self->ssl[slot]);
            close(self->slots[slot].fd);
            self->count--;
            self->slots[slot] = self->slots[self->count];
            self->sent[slot] = self->sent[self->count];
            self->ssl[slot] = self->ssl[self->count];
        }
    }
    int fd;
    while (self->slots[0].revents && self->count < SLOTS &&
           (fd = accept4(self->slots[0].fd, NULL, NULL, SOCK_NONBLOCK)) >= 0) {
        limit_unsent(fd);
        self->sent[self->count] = 0;
        self->ssl[self->count] = self->tls ? bare_tls_accept(self->tls, fd) : NULL;
        self->slots[self->count++] = (struct pollfd){fd, self->file < 0 ? POLLIN : POLLOUT};
    }
}

static _Noreturn void serve(int listener, const bare_tls *tls, int file, uint64_t size)
{
    server self = {.file = file, .size = (off_t)size, .tls = tls, .count = 1, .slots = {{listener, POLLIN}}};
    while (poll(self.slots, self.count, -1) >= 0 || errno == EINTR) {
        serve_ready(&self);
    }
    _exit(EXIT_FAILURE);
}

static bool start_peer(bare_peer *peer, int file, uint64_t size, fa_error *err)
{
    fa_name bound;
    int listener = fa_address_listen("127.0.0.1:0", &bound, err);
    if (listener < 0) {
        return false;
    }
    socklen_t length = sizeof peer->address;
    if (getsockname(listener, (struct sockaddr *)&peer->address, &length) != 0) {
        fa_error_set_errno(err, "cannot read the address of %s", bound.text);
    } else if ((peer->pid = child_fork(err)) == 0) {
        serve(listener, peer->tls, file, size);
    }
    close(listener);
    return peer->pid > 0;
}

bool bare_start_sink(bare_peer *peer, const bare_tls *tls, fa_error *err)
{
    peer->tls = tls;
    return start_peer(peer, -1, 0, err);
}

bool bare_start_source(bare_peer *peer, const void *data, uint64_t size, fa_error *err)
{
    int file = memfd_create("source", MFD_CLOEXEC);
    if (file < 0) {
        return fa_fail_errno(err, "cannot make a file in memory");
    }
    bool started = fa_fs_write(file, data, size, 0, err) && start_peer(peer, file, size, err);
    close(file);
    return started;
}

static int connect_to(const bare_peer *peer, fa_error *err)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&peer->address, sizeof peer->address) != 0) {
        fa_error_set_errno(err, "cannot connect to the bare TCP peer");
        fa_fs_close(fd);
        return -1;
    }
    limit_unsent(fd);
    return fd;
}

static bool send_all(int fd, const uint8_t *data, uint64_t size, fa_error *err)
{
    for (uint64_t done = 0; done < size;) {
        ssize_t put = send(fd, data + done, size - done, MSG_NOSIGNAL);
        if (put < 0) {
            return fa_fail_errno(err, "cannot send to the sink");
        }
        done += (uint64_t)put;
    }
    char none;
    return (shutdown(fd, SHUT_WR) == 0 && recv(fd, &none, 1, 0) == 0) ||
           fa_fail_errno(err, "the sink failed");
}

bool bare_send(const bare_peer *sink, const void *data, uint64_t size, fa_error *err)
{
    int fd = connect_to(sink, err);
    bool sent = fd >= 0 &&
                (sink->tls ? bare_tls_send(sink->tls, fd, data, size, err) : send_all(fd, data, size, err));
    fa_fs_close(fd);
    return sent;
}

static bool receive_all(int fd, uint8_t *data, uint64_t size, fa_error *err)
{
    for (uint64_t done = 0; done < size;) {
        ssize_t got = recv(fd, data + done, size - done, 0);
        if (got <= 0) {
            return fa_fail(err, FA_IO, "the source stopped early");
        }
        done += (uint64_t)got;
    }
    return true;
}

bool bare_receive(const bare_peer *source, void *memory, uint64_t size, fa_error *err)
{
    void *data = memory ? memory : fa_pages_map(size, err);
    int fd = data ? connect_to(source, err) : -1;
    bool received = fd >= 0 && receive_all(fd, data, size, err);
    fa_fs_close(fd);
    fa_pages_unmap(memory ? NULL : data, size);
    return received;
}

bool bare_copy(const void *data, uint64_t size, uint64_t *time, fa_error *err)
{
    void *copy = fa_pages_map(size, err);
    if (!copy) {
        return false;
    }
    memset(copy, 1, size);
    uint64_t start = fa_now();
    memcpy(copy, data, size);
    *time = fa_now() - start;
    fa_pages_unmap(copy, size);
    return true;
}

bool bare_write(const char *path, const void *data, uint64_t size, fa_error *err)
{
    int fd = fa_fs_open(path, O_WRONLY | O_CREAT | O_EXCL, err);
    bool written = fd >= 0 && fa_fs_write(fd, data, size, 0, err) && fa_fs_sync(fd, err);
    fa_fs_close(fd);
    return written;
}

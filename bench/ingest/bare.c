#include "bare.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "child.h"
#include "core/checked.h"
#include "core/clock.h"
#include "core/fs.h"
#include "core/pages.h"
#include "rpc/wire.h"

enum {
    READ_SIZE = 256 << 10,
    EVENTS = 64,
};

typedef struct {
    int fd;
    SSL *ssl;
    off_t sent;
    bool is_batching;
} connection;

typedef struct {
    const bare_peer *peer;
    int listener, epoll;
    int file; /* what a source sends; -1 in a sink */
    off_t size;
    uint8_t buffer[READ_SIZE];
} server;

/* The transport gains from this, so its yardstick must too. */
static void limit_unsent(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){FA_WIRE_UNSENT}, sizeof(int));
}

/* Gives whether the connection has more to do. */
static bool transfer(server *self, connection *client)
{
    if (self->peer->tls) {
        return client->ssl && bare_tls_drain(client->ssl, self->buffer, sizeof self->buffer);
    }
    if (self->file < 0) {
        ssize_t got = recv(client->fd, self->buffer, sizeof self->buffer, 0);
        return got > 0 || (got < 0 && errno == EAGAIN);
    }
    ssize_t put = sendfile(client->fd, self->file, &client->sent, (size_t)(self->size - client->sent));
    return put < 0 ? errno == EAGAIN : client->sent < self->size;
}

static void serve_client(server *self, connection *client)
{
    if (!transfer(self, client)) {
        SSL_free(client->ssl);
        close(client->fd);
        free(client);
    } else if (self->peer->batches_reads && !client->is_batching &&
               (!client->ssl || SSL_is_init_finished(client->ssl))) {
        client->is_batching = true;
        setsockopt(client->fd, SOL_SOCKET, SO_RCVLOWAT, &(int){BARE_BATCH}, sizeof(int));
    }
}

static void watch(const server *self, int fd, uint32_t events, connection *client)
{
    struct epoll_event event = {.events = events};
    event.data.ptr = client;
    if (epoll_ctl(self->epoll, EPOLL_CTL_ADD, fd, &event) != 0) {
        _exit(EXIT_FAILURE);
    }
}

static void accept_clients(const server *self)
{
    for (int fd; (fd = accept4(self->listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
        connection *client = malloc(sizeof *client);
        if (!client) {
            _exit(EXIT_FAILURE);
        }
        limit_unsent(fd);
        *client = (connection){fd, self->peer->tls ? bare_tls_accept(self->peer->tls, fd) : NULL};
        watch(self, fd, self->file < 0 ? EPOLLIN : EPOLLOUT, client);
    }
}

/* It uses epoll, as the daemon does: poll would go over every slow connection at each wake-up. */
static _Noreturn void serve(int listener, const bare_peer *peer, int file, uint64_t size)
{
    server self = {peer, listener, epoll_create1(0), file, (off_t)size};
    watch(&self, listener, EPOLLIN, NULL);
    struct epoll_event ready[EVENTS];
    for (int count; (count = epoll_wait(self.epoll, ready, EVENTS, -1)) >= 0 || errno == EINTR;) {
        for (int i = 0; i < count; i++) {
            if (ready[i].data.ptr) {
                serve_client(&self, ready[i].data.ptr);
            } else {
                accept_clients(&self);
            }
        }
    }
    _exit(EXIT_FAILURE);
}

static bool start_peer(bare_peer *peer, int file, uint64_t size, fa_error *err)
{
    int listener;
    struct sockaddr_in address;
    peer->pid = child_fork_listening(&listener, &address, err);
    if (peer->pid == 0) {
        serve(listener, peer, file, size);
    }
    return peer->pid > 0 && throttle_start(&peer->link, address, peer->megabits_per_second, err);
}

bool bare_start_sink(bare_peer *peer, fa_error *err)
{
    return start_peer(peer, -1, 0, err);
}

void bare_stop(const bare_peer *peer)
{
    child_stop(peer->link.pid);
    child_stop(peer->pid);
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
    if (fd < 0 || connect(fd, (const struct sockaddr *)&peer->link.address, sizeof peer->link.address) != 0) {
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

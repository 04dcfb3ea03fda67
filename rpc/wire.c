/* A batch is a list of segments: borrowed memory, borrowed parts of files, and copies of the small things
 * between them. Runs of memory leave in one sendmsg, and files by sendfile. The list is emptied only as a
 * whole. */
#include "rpc/wire.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/fs.h"

enum {
    BATCH_BYTES = 512 << 10,
    BATCH_COPIES = 16 << 10,
    BATCH_SEGMENTS = 192,
    ORDINARY_COPIES = 64 << 10, /* what a batch and the frame that fills it can come to */
    KEPT_CAPACITY = 2 << 10,    /* between batches */
    VECTORS = 256,
};

typedef struct {
    fa_span span;
    bool is_copy; /* then the span's offset is into `copies` */
    const void *owner;
} segment;

static segment *segment_at(const fa_wire *wire, size_t index)
{
    return (segment *)(void *)wire->segments.data + index;
}

static size_t segment_count(const fa_wire *wire)
{
    return wire->segments.size / sizeof(segment);
}

void fa_wire_init(fa_wire *wire, fa_quota *quota, bool sigpipe_ignored)
{
    *wire = (fa_wire){
        .fd = -1,
        .sigpipe_ignored = sigpipe_ignored,
        .copies = {.quota = quota, .exempt = ORDINARY_COPIES},
    };
}

void fa_wire_attach(fa_wire *wire, int fd)
{
    wire->fd = fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* Megabytes waiting in the socket would leave the cache before their turn, and hold up small messages.
     * This does not limit the bytes in flight, so a long link stays full. */
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){FA_WIRE_UNSENT}, sizeof(int));
}

void fa_wire_close(fa_wire *wire)
{
    fa_fs_close(wire->fd);
    wire->fd = -1;
    fa_buffer_clear(&wire->segments);
    fa_buffer_clear(&wire->copies);
}

static bool would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

static bool fail_as_lost(fa_error *err)
{
    fa_error_set_errno(err, "the connection was lost");
    err->code = FA_UNAVAILABLE;
    return false;
}

ssize_t fa_wire_read(fa_wire *wire, uint8_t *buffer, size_t capacity, fa_error *err)
{
    ssize_t size = recv(wire->fd, buffer, capacity, 0);
    if (size > 0) {
        return size;
    }
    if (size == 0) {
        fa_error_set(err, FA_UNAVAILABLE, "the connection was closed");
        return -1;
    }
    return would_block() || fail_as_lost(err) ? 0 : -1;
}

static bool turn_into_copy(fa_wire *wire, segment *piece, fa_error *err)
{
    fa_span source = piece->span;
    uint64_t offset = wire->copies.size;
    uint8_t *room = fa_buffer_extend(&wire->copies, source.size, err);
    if (!room) {
        return false;
    }
    if (source.data) {
        memcpy(room, source.data, source.size);
    } else if (!fa_fs_read(source.fd, room, source.size, source.offset, err)) {
        return fa_fail_within(err, "cannot read the file being sent");
    }
    piece->span = (fa_span){.offset = offset, .size = source.size};
    piece->is_copy = true;
    return true;
}

static bool add(fa_wire *wire, segment piece, bool copy, fa_error *err)
{
    if ((copy && !turn_into_copy(wire, &piece, err)) ||
        !fa_buffer_append(&wire->segments, &piece, sizeof piece, err)) {
        return false;
    }
    wire->queued += piece.span.size;
    return true;
}

bool fa_wire_add(fa_wire *wire, fa_span span, const void *owner, fa_error *err)
{
    return add(wire, (segment){.span = span, .owner = owner}, span.size <= FA_WIRE_SMALL, err);
}

bool fa_wire_add_copy(fa_wire *wire, const void *data, size_t size, fa_error *err)
{
    return add(wire, (segment){.span = {.data = data, .size = size}}, true, err);
}

bool fa_wire_is_full(const fa_wire *wire)
{
    return wire->queued - wire->batch_start >= BATCH_BYTES || wire->copies.size >= BATCH_COPIES ||
           segment_count(wire) >= BATCH_SEGMENTS;
}

bool fa_wire_return(fa_wire *wire, const void *owner, fa_error *err)
{
    for (size_t i = wire->next; i < segment_count(wire); i++) {
        segment *piece = segment_at(wire, i);
        if (piece->owner != owner) {
            continue;
        }
        if (!piece->is_copy && !turn_into_copy(wire, piece, err)) {
            return false;
        }
        piece->owner = NULL;
    }
    return true;
}

uint64_t fa_wire_unwritten(const fa_wire *wire, const void *owner)
{
    uint64_t size = 0;
    for (size_t i = wire->next; i < segment_count(wire); i++) {
        size += segment_at(wire, i)->owner == owner ? segment_at(wire, i)->span.size : 0;
    }
    return size;
}

static bool is_file(const segment *piece)
{
    return !piece->is_copy && !piece->span.data;
}

static ssize_t send_memory(fa_wire *wire, size_t *offered)
{
    struct iovec vectors[VECTORS];
    size_t used = 0;
    size_t index = wire->next;
    const uint8_t *previous_end = NULL;
    for (; index < segment_count(wire) && used < VECTORS && !is_file(segment_at(wire, index)); index++) {
        const segment *piece = segment_at(wire, index);
        const uint8_t *data = piece->is_copy ? wire->copies.data + piece->span.offset : piece->span.data;
        if (used > 0 && data == previous_end) {
            vectors[used - 1].iov_len += piece->span.size;
        } else {
            vectors[used++] = (struct iovec){(void *)data, piece->span.size};
        }
        previous_end = data + piece->span.size;
        *offered += piece->span.size;
    }
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = used};
    return sendmsg(wire->fd, &message, MSG_NOSIGNAL | (index < segment_count(wire) ? MSG_MORE : 0));
}

static ssize_t send_file(int socket, fa_span span)
{
    off_t offset = (off_t)span.offset;
    return sendfile(socket, span.fd, &offset, span.size);
}

/* sendfile has no MSG_NOSIGNAL, so the signal is blocked, and swallowed if it came. */
static ssize_t send_file_quietly(int socket, fa_span span)
{
    sigset_t sigpipe;
    sigset_t before;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
    ssize_t sent = send_file(socket, span);
    int cause = errno;
    if (sent != (ssize_t)span.size) {
        sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    return sent;
}

static void empty(fa_buffer *buffer)
{
    buffer->size = 0;
    if (buffer->capacity > KEPT_CAPACITY) {
        fa_buffer_clear(buffer);
    }
}

static void advance(fa_wire *wire, size_t sent)
{
    wire->written += sent;
    while (sent > 0) {
        fa_span *span = &segment_at(wire, wire->next)->span;
        sent -= fa_span_cut(span, fa_min(sent, span->size)).size;
        wire->next += span->size == 0;
    }
    if (fa_wire_is_empty(wire)) {
        empty(&wire->segments);
        empty(&wire->copies);
        wire->next = 0;
        wire->batch_start = wire->queued;
    }
}

bool fa_wire_write(fa_wire *wire, fa_error *err)
{
    while (!fa_wire_is_empty(wire)) {
        segment *first = segment_at(wire, wire->next);
        size_t offered = 0;
        ssize_t sent;
        if (is_file(first)) {
            offered = first->span.size;
            sent = (wire->sigpipe_ignored ? send_file : send_file_quietly)(wire->fd, first->span);
        } else {
            sent = send_memory(wire, &offered);
        }
        if (sent < 0 && would_block()) {
            return true;
        }
        if (sent > 0) {
            advance(wire, (size_t)sent);
            if ((size_t)sent < offered) {
                return true;
            }
        } else if (!is_file(first)) {
            return fail_as_lost(err);
        } else if (!turn_into_copy(wire, first, err)) {
            /* A plain read serves where sendfile cannot, and tells a bad file from a bad socket. */
            return false;
        }
    }
    return true;
}

uint64_t fa_wire_acknowledged(fa_wire *wire)
{
    int in_flight = 0;
    if (wire->acknowledged < wire->written && ioctl(wire->fd, SIOCOUTQ, &in_flight) == 0) {
        wire->acknowledged = wire->written - fa_min((uint64_t)in_flight, wire->written);
    }
    return wire->acknowledged;
}

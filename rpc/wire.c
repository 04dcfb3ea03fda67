/* A batch is a list of segments: borrowed memory, borrowed parts of files, and copies of the small things
 * between them. Runs of memory leave in one sendmsg, and files by sendfile. The list is emptied only as a
 * whole.
 *
 * Under TLS the segments are instead sealed a few records at a time, and only once the socket has taken the
 * last few. So a peer that does not read holds no more than those. */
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
#include "rpc/bounds.h"

enum {
    BATCH_BYTES = 512 << 10,
    BATCH_COPIES = 16 << 10,
    BATCH_SEGMENTS = 192,
    ORDINARY_COPIES = 64 << 10, /* what a batch and the frame that fills it can come to */
    KEPT_CAPACITY = 2 << 10,    /* between batches */
    VECTORS = 256,
    SEALED_AT_ONCE = 4 * FA_CIPHER_RECORD,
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

void fa_wire_init(fa_wire *wire, fa_quota *quota, bool is_server)
{
    *wire = (fa_wire){
        .fd = -1,
        .is_server = is_server,
        .sealed = {.exempt = FA_RPC_MAX_SEALED},
        .copies = {.quota = quota, .exempt = ORDINARY_COPIES},
    };
}

bool fa_wire_attach(fa_wire *wire, int fd, fa_tls *tls, const char *server, fa_error *err)
{
    wire->fd = fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* Megabytes waiting in the socket would leave the cache before their turn, and hold up small messages.
     * This does not limit the bytes in flight, so a long link stays full. */
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){FA_WIRE_UNSENT}, sizeof(int));
    wire->cipher = tls ? fa_cipher_create(tls, server, &wire->sealed, err) : NULL;
    return !tls || wire->cipher;
}

bool fa_wire_is_ready(const fa_wire *wire)
{
    return wire->fd >= 0 && (!wire->cipher || fa_cipher_is_established(wire->cipher));
}

bool fa_wire_check_peer(const fa_wire *wire, fa_error *err)
{
    if (wire->lacks_tls) {
        return fa_fail(err, FA_UNAUTHENTICATED,
                       "this port speaks TLS, but the client spoke plain text: give it its credentials");
    }
    return !wire->cipher || fa_cipher_check_peer(wire->cipher, err);
}

static void drop_cipher(fa_wire *wire)
{
    fa_cipher_free(wire->cipher);
    wire->cipher = NULL;
    fa_buffer_clear(&wire->sealed);
}

void fa_wire_close(fa_wire *wire)
{
    if (wire->cipher) {
        /* This also carries the alert that tells why a handshake failed. */
        fa_cipher_say_goodbye(wire->cipher);
        if (wire->sealed.size > 0) {
            send(wire->fd, wire->sealed.data, wire->sealed.size, MSG_NOSIGNAL);
        }
    }
    drop_cipher(wire);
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

static bool check_first_byte(fa_wire *wire, uint8_t first, fa_error *err)
{
    wire->has_heard = true;
    if (fa_cipher_recognises(first) == (wire->cipher != NULL)) {
        return true;
    }
    if (wire->is_server && wire->cipher) {
        wire->lacks_tls = true;
        drop_cipher(wire);
        return true;
    }
    if (wire->is_server) {
        /* Any answer that is not TLS tells the client at once what is wrong. */
        static const char answer[] = "This port does not speak TLS.\n";
        send(wire->fd, answer, strlen(answer), MSG_NOSIGNAL);
        return fa_fail(err, FA_UNAUTHENTICATED, "the client spoke TLS, but this port speaks plain text");
    }
    return fa_fail(err, FA_UNAUTHENTICATED, "%s",
                   wire->cipher ? "the server does not speak TLS on this port: it answered in plain text"
                                : "this port speaks TLS, but the client spoke plain text");
}

bool fa_wire_read(fa_wire *wire, uint8_t *buffer, size_t capacity, size_t *size, fa_error *err)
{
    size_t gap = wire->cipher ? FA_CIPHER_RECORD : 0;
    ssize_t received = recv(wire->fd, buffer + gap, capacity - gap, 0);
    *size = 0;
    if (received == 0) {
        return fa_fail(err, FA_UNAVAILABLE, "the connection was closed");
    }
    if (received < 0) {
        return would_block() || fail_as_lost(err);
    }
    if (!wire->has_heard && !check_first_byte(wire, buffer[gap], err)) {
        return false;
    }
    *size = (size_t)received;
    if (wire->cipher) {
        return fa_cipher_open(wire->cipher, buffer, size, err);
    }
    if (gap > 0) {
        memmove(buffer, buffer + gap, *size);
    }
    return true;
}

void fa_wire_batch_reads(fa_wire *wire, size_t bytes)
{
    wire->batch_read = bytes;
    setsockopt(wire->fd, SOL_SOCKET, SO_RCVLOWAT, &(int){(int)fa_max(bytes, 1)}, sizeof(int));
}

static bool copy_span(fa_span source, uint8_t *room, fa_error *err)
{
    if (source.data) {
        memcpy(room, source.data, source.size);
        return true;
    }
    return fa_fs_read(source.fd, room, source.size, source.offset, err) ||
           fa_fail_within(err, "cannot read the file being sent");
}

static bool turn_into_copy(fa_wire *wire, segment *piece, fa_error *err)
{
    fa_span source = piece->span;
    uint64_t offset = wire->copies.size;
    uint8_t *room = fa_buffer_extend(&wire->copies, source.size, err);
    if (!room || !copy_span(source, room, err)) {
        return false;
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
    if (wire->written == wire->queued) {
        empty(&wire->segments);
        empty(&wire->copies);
        wire->next = 0;
        wire->batch_start = wire->queued;
    }
}

static bool write_plain(fa_wire *wire, fa_error *err)
{
    while (!fa_wire_is_empty(wire)) {
        segment *first = segment_at(wire, wire->next);
        size_t offered = 0;
        ssize_t sent;
        if (is_file(first)) {
            offered = first->span.size;
            sent = (wire->is_server ? send_file : send_file_quietly)(wire->fd, first->span);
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

/* The front of the batch, up to `most` bytes of its first segment. */
static fa_span peek(const fa_wire *wire, size_t most)
{
    const segment *piece = segment_at(wire, wire->next);
    fa_span span = piece->span;
    span.data = piece->is_copy ? wire->copies.data + span.offset : span.data;
    return fa_span_cut(&span, fa_min(most, span.size));
}

/* A record's worth of memory is sealed where it lies. Anything else is gathered, so that records are full. */
static bool seal_record(fa_wire *wire, fa_error *err)
{
    fa_span span = peek(wire, FA_CIPHER_RECORD);
    if (span.data && span.size == FA_CIPHER_RECORD) {
        bool ok = fa_cipher_seal(wire->cipher, span.data, span.size, err);
        advance(wire, span.size);
        return ok;
    }
    uint8_t record[FA_CIPHER_RECORD];
    size_t size = 0;
    for (; size < sizeof record && wire->written < wire->queued; size += span.size) {
        span = peek(wire, sizeof record - size);
        if (!copy_span(span, record + size, err)) {
            return false;
        }
        advance(wire, span.size);
    }
    return fa_cipher_seal(wire->cipher, record, size, err);
}

static bool seal_some(fa_wire *wire, fa_error *err)
{
    size_t size = fa_min(wire->queued - wire->written, SEALED_AT_ONCE);
    size_t records = fa_divide_up(size, FA_CIPHER_RECORD);
    if (!fa_buffer_extend(&wire->sealed, size + records * FA_CIPHER_OVERHEAD, err)) {
        return false;
    }
    wire->sealed.size = 0; /* that only made room, in one step */
    for (size_t i = 0; i < records; i++) {
        if (!seal_record(wire, err)) {
            return false;
        }
    }
    return true;
}

static bool write_sealed(fa_wire *wire, fa_error *err)
{
    while (!fa_wire_is_empty(wire)) {
        if (wire->sealed.size == 0 && !seal_some(wire, err)) {
            return false;
        }
        int more = wire->written < wire->queued ? MSG_MORE : 0;
        ssize_t sent = send(wire->fd, wire->sealed.data, wire->sealed.size, MSG_NOSIGNAL | more);
        if (sent < 0) {
            return would_block() || fail_as_lost(err);
        }
        if ((size_t)sent < wire->sealed.size) {
            fa_buffer_drop(&wire->sealed, (size_t)sent);
            return true;
        }
        wire->sealed.size = 0;
    }
    empty(&wire->sealed);
    return true;
}

bool fa_wire_write(fa_wire *wire, fa_error *err)
{
    return wire->cipher ? write_sealed(wire, err) : write_plain(wire, err);
}

/* Records are a little longer than what they hold, so under TLS this runs a little late until all is taken.
 */
uint64_t fa_wire_acknowledged(fa_wire *wire)
{
    int in_flight = 0;
    if (wire->acknowledged < wire->written && ioctl(wire->fd, SIOCOUTQ, &in_flight) == 0) {
        uint64_t waiting = fa_min((uint64_t)in_flight + wire->sealed.size, wire->written);
        wire->acknowledged = fa_max(wire->acknowledged, wire->written - waiting);
    }
    return wire->acknowledged;
}

#include "rpc/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    BACKLOG = 65535 /* the system lowers it to net.core.somaxconn */
};

typedef struct {
    char host[256]; /* empty for every interface */
    const char *port;
} host_and_port;

static bool is_port(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits <= 5 && text[digits] == '\0' && strtoul(text, NULL, 10) <= UINT16_MAX;
}

static bool split(const char *address, host_and_port *parts, fa_error *err)
{
    const char *colon = strrchr(address, ':');
    if (!colon || !is_port(colon + 1) || strpbrk(address, "/\r\n")) {
        return fa_fail(err, FA_INVALID, "'%s' is not HOST:PORT, such as 127.0.0.1:7070", address);
    }
    const char *host = address;
    size_t length = (size_t)(colon - address);
    if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        host++;
        length -= 2;
    } else if (memchr(host, ':', length)) {
        return fa_fail(err, FA_INVALID, "'%s': an IPv6 address goes in brackets, as in [::1]:7070", address);
    }
    if (length >= sizeof parts->host) {
        return fa_fail(err, FA_INVALID, "the host name in '%.40s...' is too long", address);
    }
    memcpy(parts->host, host, length);
    parts->host[length] = '\0';
    parts->port = colon + 1;
    return true;
}

bool fa_address_check(const char *address, fa_error *err)
{
    host_and_port parts;
    return split(address, &parts, err);
}

fa_host_name fa_address_host(const char *address)
{
    host_and_port parts;
    fa_host_name host = {""};
    fa_error err;
    if (split(address, &parts, &err)) {
        size_t length = strcspn(parts.host, "%");
        memcpy(host.text, parts.host, length - (length > 0 && parts.host[length - 1] == '.'));
    }
    return host;
}

static struct addrinfo *resolve(const char *address, bool listening, fa_error *err)
{
    host_and_port parts;
    if (!split(address, &parts, err)) {
        return NULL;
    }
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICSERV | (listening ? AI_PASSIVE : 0)};
    struct addrinfo *found = NULL;
    int failure = getaddrinfo(parts.host[0] ? parts.host : NULL, parts.port, &hints, &found);
    if (failure) {
        fa_error_set(err, listening ? FA_INVALID : FA_UNAVAILABLE, "cannot find the host of %s: %s", address,
                     gai_strerror(failure));
        return NULL;
    }
    return found;
}

struct addrinfo *fa_address_resolve(const char *address, fa_error *err)
{
    return resolve(address, false, err);
}

/* Whether this is an IPv4 address, also where it comes wrapped in IPv6. */
static bool as_ipv4(const struct sockaddr *address, struct sockaddr_in *ipv4)
{
    if (address->sa_family == AF_INET) {
        memcpy(ipv4, address, sizeof *ipv4);
        return true;
    }
    const struct sockaddr_in6 *ipv6 = (const void *)address;
    if (address->sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&ipv6->sin6_addr)) {
        return false;
    }
    *ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = ipv6->sin6_port};
    memcpy(&ipv4->sin_addr, &ipv6->sin6_addr.s6_addr[12], sizeof ipv4->sin_addr);
    return true;
}

fa_name fa_address_name(const struct sockaddr *address, socklen_t size)
{
    struct sockaddr_in ipv4;
    bool is_ipv4 = as_ipv4(address, &ipv4);
    fa_name name = {"unknown"};
    char host[INET6_ADDRSTRLEN + 32];
    char port[8];
    if (getnameinfo(is_ipv4 ? (const struct sockaddr *)&ipv4 : address, is_ipv4 ? sizeof ipv4 : size, host,
                    sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV) == 0) {
        snprintf(name.text, sizeof name.text, is_ipv4 ? "%s:%s" : "[%s]:%s", host, port);
    }
    return name;
}

static bool is_loopback(const struct sockaddr *address)
{
    struct sockaddr_in ipv4;
    if (as_ipv4(address, &ipv4)) {
        return ntohl(ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    }
    const struct sockaddr_in6 *ipv6 = (const void *)address;
    return address->sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&ipv6->sin6_addr);
}

bool fa_address_names_loopback(const char *address)
{
    fa_host_name host = fa_address_host(address);
    struct in_addr v4;
    struct in6_addr v6;
    return strcasecmp(host.text, "localhost") == 0 ||
           (inet_pton(AF_INET, host.text, &v4) == 1 && ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET) ||
           (inet_pton(AF_INET6, host.text, &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

bool fa_address_is_loopback(const char *address, bool *loopback, fa_error *err)
{
    struct addrinfo *found = resolve(address, true, err);
    if (!found) {
        return false;
    }
    *loopback = true;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        *loopback = *loopback && is_loopback(each->ai_addr);
    }
    freeaddrinfo(found);
    return true;
}

static int listen_on(const struct addrinfo *address, fa_name *bound)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return -1;
    }
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->ai_family == AF_INET6) {
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    }
    struct sockaddr_storage local = {0};
    socklen_t size = sizeof local;
    if (bind(fd, address->ai_addr, address->ai_addrlen) != 0 || listen(fd, BACKLOG) != 0 ||
        getsockname(fd, (struct sockaddr *)&local, &size) != 0) {
        int cause = errno;
        close(fd);
        errno = cause;
        return -1;
    }
    *bound = fa_address_name((struct sockaddr *)&local, size);
    return fd;
}

/* Only a family or an address that this machine lacks is passed over: a taken port must be reported. */
static int listen_on_first(const struct addrinfo *found, int preferred_family, fa_name *bound)
{
    for (int pass = 0; pass < 2; pass++) {
        for (const struct addrinfo *each = found; each; each = each->ai_next) {
            if ((each->ai_family == preferred_family) != (pass == 0)) {
                continue;
            }
            int fd = listen_on(each, bound);
            if (fd >= 0 || (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)) {
                return fd;
            }
        }
    }
    return -1;
}

int fa_address_listen(const char *address, fa_name *bound, fa_error *err)
{
    struct addrinfo *found = resolve(address, true, err);
    if (!found) {
        return -1;
    }
    /* IPv6's wildcard takes both families. For a name such as "localhost", more clients can reach IPv4. */
    int fd = listen_on_first(found, address[0] == ':' ? AF_INET6 : AF_INET, bound);
    if (fd < 0) {
        fa_error_set_errno(err, "cannot listen on %s", address);
    }
    freeaddrinfo(found);
    return fd;
}

/* The transport's limits, other than those of a message in call.h. docs/reference/transport.md lists them
 * all. */
#pragma once

enum {
    FA_RPC_MAX_STREAMS = 128,       /* open calls on one connection */
    FA_RPC_MAX_HEADERS = 16 << 10,  /* one header list, as HTTP/2 counts it */
    FA_RPC_MAX_UNPACKED = 24 << 20, /* the memory that one message may take once unpacked */
    FA_RPC_MAX_NESTING = 16,        /* messages within messages */

    FA_RPC_BASE_WINDOW = 32 << 10, /* how far a peer may run ahead of what a call can take */
    FA_RPC_MAX_WINDOW = 16 << 20,  /* the most that an allowance adds to that */
    FA_RPC_LOW_WATER = 16 << 10,   /* a call's queue is low at this size */

    FA_RPC_MESSAGE_QUOTA = 32 << 20,     /* a server's memory for large messages that are partly received */
    FA_RPC_MESSAGE_RESERVE = 4 << 20,    /* with less of that left, such messages have a time limit */
    FA_RPC_HELD_QUOTA = 16 << 20,        /* its memory for bytes that have to wait, and... */
    FA_RPC_HELD_A_CONNECTION = 64 << 10, /* ...what each open connection adds to that */

    FA_RPC_MAX_CHAIN = 32 << 10,  /* a client's certificates */
    FA_RPC_MAX_SEALED = 72 << 10, /* encrypted bytes that a connection's socket has yet to take */
    /* What TLS can add to a connection's memory: those, a record that is partly received, and its state. */
    FA_RPC_TLS_A_CONNECTION = 128 << 10,

    FA_RPC_CRAWL = 1 << 10, /* bytes a second; a slower call can lose its connection to a full server */

    FA_RPC_SPARE_DESCRIPTORS = 64, /* left for the program's files */
    FA_RPC_MAX_LOOPS = 256,
};

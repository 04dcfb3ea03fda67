/* Sends chosen tensors of a version: first the header, and then the bytes straight from the version's file,
 * so that all downloads share one copy in the page cache. A download belongs to its call, and borrows the
 * schema and the version. One thread uses it at a time. */
#pragma once

#include "fedagg/v1/fedagg.pb-c.h"
#include "rpc/call.h"
#include "server/store/version.h"

typedef struct {
    const fa_schema *schema;
    const char *run_id;
    const fa_version *version;
    bool *left_out;   /* for each of the schema's names, or NULL if all are sent */
    bool takes_roles; /* the client needs no bytes for a withheld tensor, or for a second name */
    bool as_stored;   /* it wants the zeros of a withheld tensor all the same */
    uint64_t skip;    /* bytes that the client has already */

    bool header_only;
    fa_digest digest;

    bool started, described;
    size_t next_pair, next_name;
} fa_download;

/* Says whether a download of every name is the version's data exactly, and so has the version's digest. */
bool fa_download_is_as_stored(const fa_download *download);

/* Returns the size of the chosen tensors. */
uint64_t fa_download_bytes(const fa_download *download);

/* Finds the next bytes of chosen tensors that lie together in the version's data. Returns false if none are
 * left. */
bool fa_download_next_range(fa_download *download, uint64_t most, uint64_t *offset, uint64_t *size);

/* Queues the next few messages. Returns whether there are more. */
bool fa_download_continue(fa_download *download, fa_call *call);

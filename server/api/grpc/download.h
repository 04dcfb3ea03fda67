/* Sends chosen tensors of a version: first the header, and then the bytes straight from the files of the
 * version and its deltas, so that all downloads share one copy in the page cache. A download belongs to its
 * call, and borrows the schema and the version. One thread uses it at a time. */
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
    size_t deltas;    /* the length of the chain that is sent, which the version has open; or 0 */

    bool header_only;
    bool with_tokenizer; /* its files may be megabytes, which a site does not need in each round */
    fa_digest digest;

    bool started, described;
    size_t next_pair, next_name;
} fa_download;

/* Says whether a download of every name is the version's data exactly, and so has the version's digest. */
bool fa_download_is_as_stored(const fa_download *download);

/* Returns the size of the chosen tensors. */
uint64_t fa_download_bytes(const fa_download *download);

/* Returns the length of the chain from version `base` to `number`, or 0 if that would not be smaller than the
 * chosen tensors themselves. Call it before `deltas` is set. */
size_t fa_download_useful_deltas(const fa_download *download, uint64_t base, uint64_t number);

typedef struct {
    int fd;
    uint64_t offset, size;
} fa_download_range;

/* Finds the next bytes of the download that lie together in one file. Returns false if none are left. */
bool fa_download_next_range(fa_download *download, uint64_t most, fa_download_range *range);

/* Queues the next few messages. Returns whether there are more. */
bool fa_download_continue(fa_download *download, fa_call *call);

/* A published version of the model, held open for downloads and for the updates that trained on it.
 * store/version.h creates and opens the files.
 *
 * A version is counted by references, which any thread may take and release. Once it has been published,
 * nothing in it changes except its download digests and the deltas that it has open. */
#pragma once

#include <stdatomic.h>

#include "server/model/schema.h"

enum {
    FA_MAX_DELTA_CHAIN = 7, /* one more would be larger than the values, even for f64 */
    /* Open at once for downloads of older versions, which must not use up the process's descriptors. */
    FA_MAX_UNSHARED_DELTAS = 128,
};

/* What is known about one tensor of a version without reading it. */
typedef struct {
    double peak;         /* its largest magnitude, if it is an unfrozen float */
    uint64_t changed_in; /* the last version that changed it */
} fa_tensor_notes;

/* The digest of a download that is not the version's data as it is stored. Any thread may work it out. The
 * first to set `is_claimed` stores it, and then sets `is_ready`. */
typedef struct {
    atomic_bool is_claimed, is_ready;
    fa_digest digest;
} fa_download_digest;

/* An open version. Downloads share its descriptor, so it outlives the pruning of its file. */
typedef struct {
    atomic_size_t references;
    uint64_t number;
    int fd;
    uint64_t data_offset;
    fa_digest digest;                       /* of its tensors' bytes */
    fa_tensor_notes *notes;                 /* one for each tensor, if an update may train on it; else NULL */
    fa_download_digest download_digests[2]; /* for clients that do not take roles, and for those that do */
    atomic_int
        delta_fds[FA_MAX_DELTA_CHAIN]; /* of the deltas that lead to it, newest first; -1 until opened */
} fa_version;

fa_version *fa_version_retain(fa_version *version);
void fa_version_release(fa_version *version); /* accepts NULL */

/* Takes the file of the delta that led to the version `age` before this one, for all downloads to share. It
 * closes the file and returns false if too many are open. */
bool fa_version_take_delta(fa_version *version, size_t age, int fd);

/* Reads `count` elements of a tensor from the version's file, starting at element `first`. */
bool fa_version_read(const fa_version *version, const fa_entry *entry, uint64_t first, size_t count, void *to,
                     fa_error *err);

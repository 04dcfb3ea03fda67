/* Works out a round's context as its sites do, so that the daemon can check their signatures, and can tell a
 * site that has another model or task. One thread at a time may use a version hasher. */
#pragma once

#include "server/model/version.h"
#include "server/run/secure/message.h"

/* It keeps each tensor's hash, so that only those that have changed are read again. A zeroed one is empty. */
typedef struct {
    fa_sha256 *tensors;
    uint64_t version; /* that they are of, if `has_version` */
    bool has_version;
} fa_version_hasher;

/* Reads the version's file. It fails with FA_CANCELLED soon after `stopping` is set. */
bool fa_version_hasher_run(fa_version_hasher *hasher, const fa_schema *schema, const fa_version *version,
                           const atomic_bool *stopping, fa_sha256 *hash, fa_error *err);
void fa_version_hasher_clear(fa_version_hasher *hasher);

/* The task must have its secure terms. */
bool fa_secure_basis_of(const Fedagg__V1__Task *task, const fa_sha256 *version, fa_secure_basis *basis,
                        fa_error *err);

/* The lock that keeps a state directory to one daemon. It ends with the process, however that ends.
 *
 * It has two parts. A record lock on the file fedagg.lock holds across the hosts that share a network file
 * system. A flock on the directory holds within one host, where it needs no file and no right to write.
 *
 * One thread owns a lock at a time. */
#pragma once

#include "fedagg/error.h"

typedef struct fa_lock fa_lock;

typedef enum {
    FA_LOCK_TO_READ, /* creates nothing, so the directory may be read-only */
    FA_LOCK_TO_WRITE,
} fa_lock_purpose;

/* Fails with FA_BUSY if another fedagg has the directory. */
fa_lock *fa_lock_take(const char *directory, fa_lock_purpose purpose, fa_error *err);

/* Call this once the directory has been accepted. Until then, releasing a lock removes a file that taking it
 * created, so that a refused start leaves the directory as it was. */
void fa_lock_keep_file(fa_lock *lock);

void fa_lock_release(fa_lock *lock); /* accepts NULL */

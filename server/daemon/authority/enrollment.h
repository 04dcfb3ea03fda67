/* Enrols and revokes names. Enrolling writes a credentials file for the name's holder, and an identity
 * for the daemon. Commands call it on their one thread, and take turns through a lock on the folder. */
#pragma once

#include "server/api/access/identity.h"
#include "server/daemon/authority/request.h"

#define FA_SYSTEM_CA "system"

typedef struct {
    const char *folder, *identities;
    const char *name;
    const char *out;    /* the credentials file */
    const char *server; /* NULL for the folder's */
    const char *ca; /* that the holder is to trust: a file, FA_SYSTEM_CA, or NULL for the folder's if any */
    /* The holder gets a token, or has a certificate already (and gets no file), or else is issued one. */
    bool token;
    const char *certificate;
    const fa_key_request *request; /* the key to issue it for; NULL to make one, and put that in the file */
    uint64_t days;
    bool admin, relay, replace, plaintext;
} fa_enrollment;

bool fa_enroll(const fa_enrollment *enrollment, fa_error *err);
/* Makes an enrolled client a relay, or a relay a plain client. Its credentials stay valid. */
bool fa_enroll_set_relay(const char *identities, const char *name, bool is_relay, fa_error *err);
bool fa_revoke(const char *identities, const char *name, fa_error *err);

/* Makes the folder if need be, and waits for its turn among commands. Returns a descriptor to close, or -1.
 */
int fa_folder_lock(const char *folder, fa_error *err);

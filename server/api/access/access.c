/* A caller is looked up anew for each question, so nothing that a connection or a call remembers can outlive
 * a revocation. The table itself is kept in sources.c. */
#include "server/api/access/access.h"

#include <string.h>

#include "rpc/tls.h"

static bool look_up(const fa_access *access, fa_proof_kind kind, const fa_proof *proof, fa_caller *caller,
                    fa_error *err)
{
    pthread_rwlock_rdlock(access->lock);
    const fa_identity *found = fa_identity_table_find(&access->table, kind, proof);
    if (found) {
        *caller = found->caller;
    }
    bool unreadable = access->unreadable;
    pthread_rwlock_unlock(access->lock);
    if (!found && unreadable) {
        return fa_fail(err, FA_UNAVAILABLE, "the server cannot read its identities; its log says why");
    }
    return found ||
           fa_fail(err, FA_UNAUTHENTICATED, "%s",
                   kind == FA_BY_TOKEN ? "the token is wrong, or has been revoked"
                                       : "the certificate is not enrolled, or has been revoked or replaced");
}

bool fa_access_bearer(const fa_access *access, const char *bearer, fa_caller *caller, fa_error *err)
{
    *caller = (fa_caller){.role = FA_ROLE_CLIENT};
    fa_proof proof;
    return (*bearer || fa_fail(err, FA_UNAUTHENTICATED, "it came with no token")) &&
           fa_token_proof(bearer, &proof, err) && look_up(access, FA_BY_TOKEN, &proof, caller, err);
}

/* With no identities, the authority's word is enough. A connection can outlast its certificate. */
static bool know_certificate(const fa_access *access, const fa_certificate *certificate, fa_caller *caller,
                             fa_error *err)
{
    if (certificate->expires < time(NULL)) {
        return fa_fail(err, FA_UNAUTHENTICATED, "the certificate has expired");
    }
    if (access->options->identities) {
        fa_proof proof;
        memcpy(proof.bytes, certificate->sha256, sizeof proof.bytes);
        return look_up(access, FA_BY_CERTIFICATE, &proof, caller, err);
    }
    if (!fa_check_client_name(certificate->name, err)) {
        return fa_fail(err, FA_UNAUTHENTICATED, "the certificate's common name cannot be a client's name");
    }
    memcpy(caller->name, certificate->name, strlen(certificate->name) + 1);
    const fa_text_list *relays = &access->options->relays;
    for (size_t i = 0; i < relays->count; i++) {
        caller->is_relay |= strcmp(relays->items[i], caller->name) == 0;
    }
    return true;
}

/* A token comes first: a certificate beside it may be a proxy's. */
static bool identify(const fa_access *access, const fa_call *call, fa_caller *caller, fa_error *err)
{
    *caller = (fa_caller){.role = access->all_are_admins ? FA_ROLE_ADMIN : FA_ROLE_CLIENT};
    if (access->all_are_admins) {
        return true;
    }
    const char *bearer = fa_call_bearer(call);
    const fa_certificate *certificate = fa_call_certificate(call);
    if (!*bearer) {
        return certificate ? know_certificate(access, certificate, caller, err)
                           : fa_fail(err, FA_UNAUTHENTICATED, "it came with no token or certificate");
    }
    if (fa_access_bearer(access, bearer, caller, err) && caller->role == FA_ROLE_MONITOR) {
        *caller = (fa_caller){.role = FA_ROLE_CLIENT};
        return fa_fail(err, FA_UNAUTHENTICATED, "the metrics token opens only /metrics");
    }
    return *caller->name != '\0';
}

/* Where nobody is enrolled, an unknown caller is a client with no name. */
static bool identify_client(const fa_access *access, const fa_call *call, fa_caller *caller, fa_error *err)
{
    fa_error why;
    return identify(access, call, caller, &why) || !fa_access_is_guarded(access->options) ||
           fa_fail(err, why.code, "this call needs credentials, and %s", why.message);
}

/* `unknown` says why there is no caller, if there is none. */
static bool check_admin(const fa_access *access, const fa_caller *caller, const fa_error *unknown,
                        fa_error *err)
{
    if (unknown) {
        return fa_fail(err, unknown->code, "this call is for admins, and %s%s", unknown->message,
                       access->options->identities ? "" : "; theirs is in the state directory's admin.token");
    }
    return caller->role == FA_ROLE_ADMIN ||
           fa_fail(err, FA_UNAUTHENTICATED, "this call is for admins, and '%s' is a %s", caller->name,
                   fa_role_name(caller->role));
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool fa_access_admit(const fa_access *access, const fa_call *call, const char *path, fa_error *err)
{
    fa_caller caller;
    if (starts_with(path, "/fedagg.v1.Aggregator/") || starts_with(path, "/grpc.reflection.")) {
        return identify_client(access, call, &caller, err);
    }
    fa_error why;
    return check_admin(access, &caller, identify(access, call, &caller, &why) ? NULL : &why, err);
}

bool fa_access_require_admin(const fa_access *access, const char *bearer, fa_error *err)
{
    fa_caller caller;
    fa_error why;
    return access->all_are_admins ||
           check_admin(access, &caller, fa_access_bearer(access, bearer, &caller, &why) ? NULL : &why, err);
}

fa_caller fa_access_caller(const fa_access *access, const fa_call *call)
{
    fa_caller caller;
    fa_error ignored;
    identify(access, call, &caller, &ignored);
    return caller;
}

bool fa_access_acting_name(const fa_access *access, const fa_call *call, const char *requested, fa_name *name,
                           fa_error *err)
{
    fa_caller caller;
    if (!identify_client(access, call, &caller, err)) {
        return false;
    }
    bool guarded = fa_access_is_guarded(access->options);
    const char *chosen = *requested || !guarded ? requested : caller.name;
    if (!fa_check_client_name(chosen, err)) {
        return false;
    }
    if (guarded && caller.role != FA_ROLE_ADMIN && strcmp(chosen, caller.name) != 0) {
        return fa_fail(err, FA_BAD_NAME, "these credentials are for '%s', which cannot act as '%s'",
                       caller.name, chosen);
    }
    snprintf(name->text, sizeof name->text, "%s", chosen);
    return true;
}

bool fa_access_may_relay(const fa_access *access, const fa_call *call, fa_error *err)
{
    fa_caller caller = fa_access_caller(access, call);
    if (!fa_access_is_guarded(access->options) || caller.is_relay || caller.role == FA_ROLE_ADMIN) {
        return true;
    }
    if (access->options->identities) {
        return fa_fail(
            err, FA_UNSUPPORTED,
            "only a relay may send a partial sum, and '%s' is not enrolled as one; if it is one, the "
            "server's admin runs `fedagg enroll NAME --relay --keep-credentials` with that name",
            caller.name);
    }
    return fa_fail(err, FA_UNSUPPORTED,
                   "only a relay may send a partial sum; if '%s' is one, the server's admin starts it with "
                   "--allow-relay and that name",
                   caller.name);
}

#include "clients/c/route.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/credentials.h"
#include "core/text.h"
#include "rpc/address.h"

#define DEFAULT_SERVER "127.0.0.1:7070"

static const char *first_of(const char *given, const char *from_file, const char *fallback)
{
    if (given) {
        return given;
    }
    return from_file ? from_file : fallback;
}

static const char *unless_empty(const char *text)
{
    return text && *text ? text : NULL;
}

static bool check_options(const fa_client_options *options, fa_error *err)
{
    if (!options->credentials && !options->cert_file != !options->key_file) {
        return fa_fail(
            err, FA_INVALID,
            "a certificate and its key go together: give both files, or the key with its credentials");
    }
    return !(options->credentials && (unless_empty(options->token) || options->cert_file)) ||
           fa_fail(err, FA_INVALID,
                   "the credentials file says who this is, so give no token or certificate with it");
}

static bool check_key_source(const fa_client_options *options, const fa_credentials *found, fa_error *err)
{
    bool needs_key = found->certificate && !found->key;
    if (needs_key && !options->key_file) {
        return fa_fail(err, FA_INVALID,
                       "%s holds no key; give the key from `fedagg keygen` as key_file (--key-file)",
                       options->credentials);
    }
    return needs_key || !options->key_file ||
           fa_fail(err, FA_INVALID, "%s has a key or a token of its own, so give no key file with it",
                   options->credentials);
}

static bool take_texts(fa_client_route *route, const fa_client_options *options, const fa_credentials *found,
                       fa_error *err)
{
    route->server = strdup(first_of(options->server, found->server, DEFAULT_SERVER));
    route->name = strdup(first_of(unless_empty(options->name), found->name, ""));
    route->token = strdup(first_of(unless_empty(options->token), found->token, ""));
    if (!route->server || !route->name || !route->token) {
        return fa_fail_memory(err);
    }
    if (!fa_text_is_plain(route->name)) {
        return fa_fail(err, FA_BAD_NAME, "the name '%s' has control characters, or is not in UTF-8",
                       route->name);
    }
    return !found->name || strcmp(route->name, found->name) == 0 ||
           fa_fail(err, FA_BAD_NAME,
                   "the credentials are for '%s', and a client can act only under its own name, not as '%s'; "
                   "leave the name out",
                   found->name, route->name);
}

/* What goes into TLS, and the texts that were read or made for it. */
typedef struct {
    fa_tls_options options;
    char *extra_cas, *all_cas, *certificate, *key;
} tls_parts;

/* Tries them alone, so that a fault is laid at the right file. */
static bool check_cas(const char *pem, const char *file, fa_error *err)
{
    fa_tls *trial = fa_tls_create_client(&(fa_tls_options){.ca = pem}, err);
    fa_tls_free(trial);
    return trial || fa_fail_within(err, "%s", file);
}

static bool add_cas(tls_parts *parts, const char *path, fa_error *err)
{
    parts->extra_cas = fa_private_text_read(path, err);
    if (!parts->extra_cas || !check_cas(parts->extra_cas, path, err)) {
        return false;
    }
    const char *usual = parts->options.ca ? parts->options.ca : "";
    size_t size = strlen(usual) + strlen(parts->extra_cas) + sizeof "\n";
    parts->all_cas = malloc(size);
    if (!parts->all_cas) {
        return fa_fail_memory(err);
    }
    snprintf(parts->all_cas, size, "%s\n%s", usual, parts->extra_cas);
    parts->options.ca = parts->all_cas;
    return true;
}

static bool add_identity(tls_parts *parts, const fa_client_options *options, fa_error *err)
{
    if (options->cert_file) {
        parts->options.certificate = parts->certificate = fa_private_text_read(options->cert_file, err);
    }
    parts->options.key = parts->key =
        parts->options.certificate ? fa_private_text_read(options->key_file, err) : NULL;
    return parts->key != NULL;
}

static bool make_tls(fa_client_route *route, const fa_client_options *options, const fa_credentials *found,
                     fa_error *err)
{
    tls_parts parts = {
        .options = {
            .certificate = found->certificate, .key = found->key, .ca = found->ca, .system_cas = !found->ca}};
    if ((!options->ca_file || add_cas(&parts, options->ca_file, err)) &&
        (!options->key_file || add_identity(&parts, options, err))) {
        route->tls = fa_tls_create_client(&parts.options, err);
        if (!route->tls && options->key_file) {
            fa_error_prefix(err, "%s and %s", first_of(options->cert_file, options->credentials, ""),
                            options->key_file);
        } else if (!route->tls && options->credentials) {
            fa_error_prefix(err, "%s is damaged", options->credentials);
        }
    }
    if (route->tls && parts.options.key) {
        fa_error ignored; /* TLS takes other kinds of key too */
        route->signer = fa_signer_from_pem(parts.options.key, &ignored);
    }
    free(parts.extra_cas);
    free(parts.all_cas);
    free(parts.certificate);
    fa_private_text_free(parts.key);
    return route->tls != NULL;
}

static bool protect(fa_client_route *route, const fa_client_options *options, const fa_credentials *found,
                    fa_error *err)
{
    if (options->tls || options->ca_file || options->cert_file || found->tls || found->certificate) {
        return make_tls(route, options, found, err);
    }
    route->withholds_token = *route->token && !options->insecure && !fa_address_names_loopback(route->server);
    return !(route->withholds_token && found->token) || fa_client_route_refuse_token(route, err);
}

bool fa_client_route_find(fa_client_route *route, const fa_client_options *options, fa_error *err)
{
    *route = (fa_client_route){0};
    fa_credentials found = {0};
    bool ok = check_options(options, err) &&
              (!options->credentials || (fa_credentials_read(&found, options->credentials, err) &&
                                         check_key_source(options, &found, err))) &&
              take_texts(route, options, &found, err) && protect(route, options, &found, err);
    fa_credentials_clear(&found);
    return ok;
}

void fa_client_route_clear(fa_client_route *route)
{
    free(route->server);
    free(route->name);
    fa_private_text_free(route->token);
    fa_tls_free(route->tls);
    fa_signer_free(route->signer);
    *route = (fa_client_route){0};
}

bool fa_client_route_refuse_token(const fa_client_route *route, fa_error *err)
{
    return fa_fail(err, FA_INVALID,
                   "the token would travel to %s in plain text; give --tls, or on a network that you trust, "
                   "--insecure",
                   route->server);
}

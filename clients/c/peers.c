#include "clients/c/peers.h"

#include <jansson.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "clients/c/credentials.h"
#include "core/checked.h"
#include "core/text.h"
#include "secure/transcript.h"

enum {
    FORMAT = 1
};

/* A peer begins with its name. */
static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

void fa_peers_sort(fa_peers *peers)
{
    qsort(peers->sites, peers->count, sizeof *peers->sites, compare_names);
}

static bool read_hex(const json_t *text, uint8_t *bytes, size_t size)
{
    size_t length;
    bool ok = json_string_length(text) == 2 * size &&
              OPENSSL_hexstr2buf_ex(bytes, size, &length, json_string_value(text), '\0') == 1;
    ERR_clear_error();
    return ok;
}

static bool read_sites(fa_peers *peers, json_t *sites, fa_error *err)
{
    if (json_object_size(sites) == 0) {
        return fa_fail(err, FA_INVALID, "it lists no \"sites\"");
    }
    peers->sites = calloc(json_object_size(sites), sizeof *peers->sites);
    if (!peers->sites) {
        return fa_fail_memory(err);
    }
    for (void *at = json_object_iter(sites); at; at = json_object_iter_next(sites, at)) {
        const char *name = json_object_iter_key(at);
        fa_pinned_peer *peer = &peers->sites[peers->count++];
        if (!*name || strlen(name) >= sizeof peer->name || !fa_text_is_plain(name) ||
            !read_hex(json_object_iter_value(at), peer->key.bytes, sizeof peer->key.bytes)) {
            return fa_fail(err, FA_INVALID, "'%.128s' is not a site's name with a public key", name);
        }
        memcpy(peer->name, name, strlen(name));
    }
    fa_peers_sort(peers);
    return true;
}

/* Sites compare only the fingerprint among themselves, so it must be that of the keys which they use. */
static bool check_fingerprint(const fa_peers *peers, const json_t *text, fa_error *err)
{
    const char *stated = json_string_value(text);
    fa_fingerprint actual;
    return fa_peers_fingerprint(peers, &actual, err) &&
           ((stated && strcasecmp(stated, actual.text) == 0) ||
            fa_fail(err, FA_INVALID, "its fingerprint is not that of its list of sites"));
}

static bool read_document(fa_peers *peers, const json_t *document, fa_error *err)
{
    json_int_t format = json_integer_value(json_object_get(document, "format"));
    if (format > FORMAT) {
        return fa_fail(err, FA_UNSUPPORTED, "its format is newer than this fedagg");
    }
    return (format == FORMAT || fa_fail(err, FA_INVALID, "it has no \"format\" number")) &&
           read_sites(peers, json_object_get(document, "sites"), err) &&
           check_fingerprint(peers, json_object_get(document, "fingerprint"), err);
}

bool fa_peers_read(fa_peers *peers, const char *path, fa_error *err)
{
    *peers = (fa_peers){0};
    char *text = fa_private_text_read(path, err);
    if (!text) {
        return false;
    }
    json_error_t fault;
    json_t *document = json_loads(text, JSON_REJECT_DUPLICATES, &fault);
    fa_private_text_free(text);
    bool ok = document ? read_document(peers, document, err)
              : json_error_code(&fault) == json_error_duplicate_key
                  ? fa_fail(err, FA_INVALID, "it has a name twice")
                  : fa_fail(err, FA_INVALID, "it is not valid JSON at line %d", fault.line);
    json_decref(document);
    return ok || fa_fail_within(err, "cannot use %s as the list from `fedagg peers`", path);
}

void fa_peers_clear(fa_peers *peers)
{
    free(peers->sites);
    *peers = (fa_peers){0};
}

const fa_signing_key *fa_peers_find(const fa_peers *peers, const char *name)
{
    const fa_pinned_peer *peer =
        peers->count > 0 ? bsearch(name, peers->sites, peers->count, sizeof *peers->sites, compare_names)
                         : NULL;
    return peer ? &peer->key : NULL;
}

bool fa_peers_fingerprint(const fa_peers *peers, fa_fingerprint *fingerprint, fa_error *err)
{
    fa_transcript transcript = fa_transcript_begin("peers");
    for (size_t i = 0; i < peers->count; i++) {
        const fa_pinned_peer *peer = &peers->sites[i];
        const fa_field fields[] = {fa_field_text(peer->name),
                                   fa_field_bytes(peer->key.bytes, sizeof peer->key.bytes)};
        fa_transcript_add_list(&transcript, fields, FA_COUNT(fields));
    }
    fa_sha256 hash;
    if (!fa_transcript_end(&transcript, &hash, err)) {
        return false;
    }
    fa_text_hex(fingerprint->text, hash.bytes, sizeof hash.bytes);
    return true;
}

static json_t *describe_sites(const fa_peers *peers)
{
    json_t *sites = json_object();
    for (size_t i = 0; i < peers->count; i++) {
        const fa_pinned_peer *peer = &peers->sites[i];
        char hex[2 * sizeof peer->key.bytes + 1];
        fa_text_hex(hex, peer->key.bytes, sizeof peer->key.bytes);
        if (json_object_set_new(sites, peer->name, json_string(hex)) != 0) {
            json_decref(sites);
            return NULL;
        }
    }
    return sites;
}

char *fa_peers_json(const fa_peers *peers, fa_error *err)
{
    fa_fingerprint fingerprint;
    if (!fa_peers_fingerprint(peers, &fingerprint, err)) {
        return NULL;
    }
    json_t *document = json_pack("{si ss so}", "format", FORMAT, "fingerprint", fingerprint.text, "sites",
                                 describe_sites(peers));
    char *text = document ? json_dumps(document, JSON_INDENT(2)) : NULL;
    json_decref(document);
    if (!text) {
        fa_fail_memory(err);
    } else if (strlen(text) >= FA_LARGEST_PRIVATE_TEXT) {
        fa_fail(err, FA_LIMIT_EXCEEDED,
                "a list of these %zu sites is over 1 MiB, which is the most that a client reads",
                peers->count);
        free(text);
        return NULL;
    }
    return text;
}

/* fedagg peers: the list of sites and their public keys. The operator prints it, and each site checks it. */
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/federation.h"
#include "clients/c/credentials.h"
#include "clients/c/peers.h"
#include "server/api/access/identity_table.h"

typedef struct {
    fa_federation_place place;
    const char *check, *key_file;
} settings;

// clang-format off
static const fa_option options[] = {
    {"check", FA_OPTION_TEXT, offsetof(settings, check), "FILE",
     .help = "At a site: check this list, and show its names and its fingerprint. Needs --key-file."},
    {"key-file", FA_OPTION_TEXT, offsetof(settings, key_file), "FILE",
     .help = "With --check: this site's key, which must be in the list."},
};
// clang-format on

static bool finish(void *context, fa_error *err)
{
    const settings *given = context;
    const fa_federation_place *place = &given->place;
    if (!given->check != !given->key_file) {
        return fa_fail(err, FA_INVALID, "--check and --key-file go together");
    }
    if (!given->check) {
        return fa_place_finish(context, err);
    }
    return !(place->dir_option || place->config_option || place->identities_option) ||
           fa_fail(err, FA_INVALID,
                   "--check reads only its file, so it takes no --dir, --config or --identities");
}

static const fa_syntax syntax = {
    .command = "peers",
    .usage = "[--dir DIR] | --check FILE --key-file FILE",
    .about =
        "Print every enrolled site's name and public key as JSON, with one fingerprint of the whole list. "
        "Under secure aggregation, a site that has this list joins a group only with the sites in it.",
    .examples = "  fedagg peers --dir fed > peers.json\n\n"
                "  # At each site\n"
                "  fedagg peers --check peers.json --key-file site-a.key\n",
    .groups = {{"Options", FA_REGISTRY("option", options)}, FA_PLACE_GROUP},
    .finish = finish,
};

/* ---- At the server */

/* Tells the operator of a site that is left out, or whose key the other sites should not trust. */
static void warn_about(const fa_identity *site)
{
    const char *fault = site->kind == FA_BY_TOKEN ? "is left out, because it has a token and no key"
                        : !site->has_public_key   ? "is left out, because no P-256 key is recorded for it"
                        : site->key_was_issued    ? "has a key that was made here, not at its site"
                                                  : NULL;
    if (fault) {
        fprintf(stderr, "fedagg: '%s' %s; enroll it again with --request and --replace\n", site->caller.name,
                fault);
    }
}

static bool collect(const fa_identity_table *table, fa_peers *peers, fa_error *err)
{
    peers->sites = calloc(table->count + 1, sizeof *peers->sites);
    if (!peers->sites) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < table->count; i++) {
        const fa_identity *each = &table->identities[i];
        if (each->caller.role != FA_ROLE_CLIENT) {
            continue;
        }
        warn_about(each);
        if (each->has_public_key) {
            fa_pinned_peer *peer = &peers->sites[peers->count++];
            snprintf(peer->name, sizeof peer->name, "%s", each->caller.name);
            peer->key = each->public_key;
        }
    }
    fa_peers_sort(peers);
    return peers->count > 0 ||
           fa_fail(err, FA_NOT_FOUND, "no site with a key is enrolled; use `fedagg enroll --request` first");
}

static bool print_list(const char *identities, fa_error *err)
{
    fa_identity_table table = {0};
    fa_peers peers = {0};
    bool ok = fa_identity_table_add_folder(&table, identities, true, err) && collect(&table, &peers, err);
    char *text = ok ? fa_peers_json(&peers, err) : NULL;
    if (text) {
        puts(text);
    }
    ok = text != NULL;
    free(text);
    fa_peers_clear(&peers);
    fa_identity_table_clear(&table);
    return ok;
}

/* ---- At a site */

static bool read_own_key(const char *path, fa_signing_key *key, fa_error *err)
{
    char *pem = fa_private_text_read(path, err);
    if (!pem) {
        return false;
    }
    fa_signer *signer = fa_signer_from_pem(pem, err);
    fa_private_text_free(pem);
    if (!signer) {
        return fa_fail_within(err, "%s", path);
    }
    *key = *fa_signer_public(signer);
    fa_signer_free(signer);
    return true;
}

static const fa_pinned_peer *find_own(const fa_peers *peers, const settings *given, fa_error *err)
{
    fa_signing_key key;
    if (!read_own_key(given->key_file, &key, err)) {
        return NULL;
    }
    for (size_t i = 0; i < peers->count; i++) {
        if (memcmp(peers->sites[i].key.bytes, key.bytes, sizeof key.bytes) == 0) {
            return &peers->sites[i];
        }
    }
    fa_fail(err, FA_UNSAFE, "%s does not have the key in %s, so do not use this list", given->check,
            given->key_file);
    return NULL;
}

static bool check_list(const settings *given, fa_error *err)
{
    fa_peers peers;
    fa_fingerprint fingerprint;
    const fa_pinned_peer *own =
        fa_peers_read(&peers, given->check, err) ? find_own(&peers, given, err) : NULL;
    bool ok = own && fa_peers_fingerprint(&peers, &fingerprint, err);
    if (ok) {
        printf("Fingerprint  %s\nThis site    %s\nSites        %zu\n", fingerprint.text, own->name,
               peers.count);
        for (size_t i = 0; i < peers.count; i++) {
            printf("  %s\n", peers.sites[i].name);
        }
        puts("Check that you know every name, and that every site sees the same fingerprint.");
    }
    fa_peers_clear(&peers);
    return ok;
}

int fa_command_peers(int argc, char **argv)
{
    settings given = {0};
    int status;
    if (!fa_command_parse(&syntax, argc, argv, &given, &status)) {
        return status;
    }
    fa_error err;
    bool ok = given.check ? check_list(&given, &err) : print_list(given.place.identities.text, &err);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

/* fedagg enroll, revoke and identities: who may call the daemon. They work on its files, running or not. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/federation.h"
#include "cli/output.h"
#include "server/api/access/identity_table.h"
#include "server/daemon/authority/enrollment.h"

typedef struct {
    fa_federation_place place;
    fa_enrollment terms;
    const char *request_file;
    bool json, keep_credentials;
} settings;

#define FIELD(member) offsetof(settings, terms.member)

// clang-format off
static const fa_option enroll_options[] = {
    {"request", FA_OPTION_TEXT, offsetof(settings, request_file), "FILE",
     .help = "Enroll the name and the key in this file from `fedagg keygen`. The credentials then hold no "
             "secret. If NAME is given too, the request must be for that name."},
    {"admin", FA_OPTION_SWITCH, FIELD(admin), .help = "Enroll an admin, not a client."},
    {"relay", FA_OPTION_SWITCH, FIELD(relay),
     .help = "Enroll a relay: a client that may send one sum for all the clients of its site."},
    {"keep-credentials", FA_OPTION_SWITCH, offsetof(settings, keep_credentials),
     .help = "Change the role of an enrolled client without issuing new credentials: to a relay with "
             "--relay, or to a plain client without it."},
    {"token", FA_OPTION_SWITCH, FIELD(token),
     .help = "Issue a token instead of a certificate: for a browser, or where a proxy or an ingress "
             "terminates TLS."},
    {"certificate", FA_OPTION_TEXT, FIELD(certificate), "FILE",
     .help = "Enroll this existing certificate instead of issuing credentials. It must be signed by the "
             "daemon's --client-ca."},
    {"replace", FA_OPTION_SWITCH, FIELD(replace),
     .help = "If the name is already enrolled, revoke its old credentials. If the output file exists, "
             "overwrite it."},
    {"out", FA_OPTION_TEXT, FIELD(out), "FILE", .implied = "NAME.credentials", .help = "The credentials file to write."},
    {"days", FA_OPTION_COUNT, FIELD(days), .fallback = FA_DEFAULT_DAYS, .min = 1, .max = FA_MOST_DAYS,
     .help = "How long the certificate lasts. A token lasts until it is revoked."},
    {"server", FA_OPTION_TEXT, FIELD(server), "HOST:PORT", .implied = "the one given to init",
     .help = "The daemon's address, as the site reaches it."},
    {"ca", FA_OPTION_TEXT, FIELD(ca), "FILE|" FA_SYSTEM_CA, .implied = "the folder's ca.pem, or else system",
     .help = "The CA that the site uses to verify the server's certificate."},
    {"plaintext", FA_OPTION_SWITCH, FIELD(plaintext),
     .help = "With --token: the site connects without TLS, for example on loopback or through a tunnel."},
};

static const fa_option list_options[] = {
    {"json", FA_OPTION_SWITCH, offsetof(settings, json), .help = "Print the list as JSON."},
};
// clang-format on

static bool check_name(const settings *given, fa_error *err)
{
    const fa_enrollment *terms = &given->terms;
    if (given->request_file && (terms->token || terms->certificate || given->keep_credentials)) {
        return fa_fail(err, FA_INVALID,
                       "--request issues a certificate, so it takes no --token, --certificate or "
                       "--keep-credentials");
    }
    if (terms->name && *terms->name) {
        return fa_check_client_name(terms->name, err);
    }
    if (terms->name || !given->request_file) {
        return fa_fail(err, FA_INVALID, "missing NAME");
    }
    return !terms->replace ||
           fa_fail(err, FA_INVALID,
                   "with --replace, give NAME too, so that a request cannot take another site's place");
}

static bool finish_enroll(void *context, fa_error *err)
{
    const fa_enrollment *terms = &((settings *)context)->terms;
    if (terms->admin && terms->relay) {
        return fa_fail(err, FA_INVALID, "a name is enrolled with --admin or with --relay, not both");
    }
    if (((settings *)context)->keep_credentials &&
        (terms->admin || terms->token || terms->certificate || terms->replace || terms->out ||
         terms->server || terms->ca)) {
        return fa_fail(err, FA_INVALID,
                       "--keep-credentials issues nothing, so it takes only --relay and the folder");
    }
    if (terms->certificate && (terms->token || terms->out || terms->server || terms->ca)) {
        return fa_fail(
            err, FA_INVALID,
            "--certificate writes no credentials, so it takes no --token, --out, --server or --ca");
    }
    if (terms->plaintext && (!terms->token || terms->ca)) {
        return fa_fail(err, FA_INVALID, "--plaintext needs --token, and takes no --ca");
    }
    return check_name(context, err) && fa_place_finish(context, err);
}

static const fa_syntax enroll_syntax = {
    .command = "enroll",
    .usage = "NAME | --request FILE [--dir DIR] [options]",
    .about =
        "Enroll a site under this name, and write its credentials file. A running daemon accepts the new "
        "credentials within two seconds.",
    .examples = "  fedagg enroll site-a --dir fed\n"
                "  fedagg enroll --request site-c.request --dir fed\n"
                "  fedagg enroll clinic --relay --dir fed\n"
                "  fedagg enroll alice --admin --token --dir fed\n\n"
                "  # Behind an ingress that has a public certificate\n"
                "  fedagg enroll site-b --token --identities who --server fl.example.org:443 \\\n"
                "      --ca system\n",
    .operand = "NAME",
    .operand_field = FIELD(name),
    .operand_is_optional = true,
    .groups = {{"Options", FA_REGISTRY("option", enroll_options)}, FA_PLACE_GROUP},
    .finish = finish_enroll,
};

static bool take_request(settings *given, fa_key_request *request, fa_error *err)
{
    const char *expected = given->terms.name;
    if (!fa_key_request_load(request, given->request_file, err)) {
        return false;
    }
    given->terms.request = request;
    given->terms.name = request->name;
    return !expected || strcmp(expected, request->name) == 0 ||
           fa_fail(err, FA_BAD_NAME, "%s is for '%s', not '%s'", given->request_file, request->name,
                   expected);
}

static void describe_credentials(const fa_enrollment *terms)
{
    if (terms->request) {
        printf("%s has no secret in it. Send it to the site, which uses it with its own key.\n", terms->out);
        return;
    }
    printf("%s is all that it needs, and is secret: hand it over privately.\n", terms->out);
    if (!terms->token) {
        puts("The file holds a private key, so delete your copy once you have handed it over.");
    }
}

static bool enroll(const settings *given, fa_error *err)
{
    fa_enrollment terms = given->terms;
    fa_path out = fa_path_of("%s" FA_CREDENTIALS_SUFFIX, fa_identity_stem(terms.name).text);
    terms.out = terms.out ? terms.out : out.text;
    terms.folder = given->place.folder.text;
    terms.identities = given->place.identities.text;
    if (!(given->keep_credentials ? fa_enroll_set_relay(terms.identities, terms.name, terms.relay, err)
                                  : fa_enroll(&terms, err))) {
        return false;
    }
    printf("'%s' is enrolled as %s.\n", terms.name,
           terms.admin   ? "an admin"
           : terms.relay ? "a relay"
                         : "a client");
    if (!terms.certificate && !given->keep_credentials) {
        describe_credentials(&terms);
    }
    return true;
}

int fa_command_enroll(int argc, char **argv)
{
    settings given = {0};
    int status;
    if (!fa_command_parse(&enroll_syntax, argc, argv, &given, &status)) {
        return status;
    }
    fa_key_request request = {0};
    fa_error err;
    bool ok = (!given.request_file || take_request(&given, &request, &err)) && enroll(&given, &err);
    fa_key_request_clear(&request);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

static const fa_syntax revoke_syntax = {
    .command = "revoke",
    .usage = "NAME [--dir DIR]",
    .about = "Revoke the credentials of NAME. Within two seconds, a running daemon refuses them and ends "
             "their open calls. Updates that it has already accepted still count.",
    .examples = "  fedagg revoke site-a --dir fed\n",
    .operand = "NAME",
    .operand_field = FIELD(name),
    .groups = {FA_PLACE_GROUP},
    .finish = fa_place_finish,
};

int fa_command_revoke(int argc, char **argv)
{
    settings given = {0};
    int status;
    if (!fa_command_parse(&revoke_syntax, argc, argv, &given, &status)) {
        return status;
    }
    fa_error err;
    if (!fa_revoke(given.place.identities.text, given.terms.name, &err)) {
        return fa_command_fail(&err);
    }
    printf("'%s' is revoked.\n", given.terms.name);
    return FA_EXIT_DONE;
}

/* ---- The list */

static int by_name(const void *a, const void *b)
{
    return strcmp(((const fa_identity *)a)->caller.name, ((const fa_identity *)b)->caller.name);
}

static const char *proof_name(const fa_identity *identity)
{
    return identity->kind == FA_BY_TOKEN ? "token" : "certificate";
}

static void print_table(const fa_identity_table *table)
{
    printf("%-7s %-12s %-11s %s\n", "role", "known by", "expires", "name");
    for (size_t i = 0; i < table->count; i++) {
        const fa_identity *each = &table->identities[i];
        printf("%-7s %-12s %-11s %s\n", fa_caller_kind(&each->caller), proof_name(each),
               each->expires ? fa_name_date(each->expires).text : "never", each->caller.name);
    }
}

static bool print_json(const fa_identity_table *table, fa_error *err)
{
    json_t *list = json_array();
    bool ok = list != NULL;
    for (size_t i = 0; ok && i < table->count; i++) {
        const fa_identity *each = &table->identities[i];
        json_t *row = json_pack("{ss ss ss ss?}", "name", each->caller.name, "role",
                                fa_caller_kind(&each->caller), "known_by", proof_name(each), "expires",
                                each->expires ? fa_name_date(each->expires).text : NULL);
        ok = json_array_append_new(list, row) == 0;
    }
    ok = ok && fa_output_json(json_dumps(list, 0));
    json_decref(list);
    return ok || fa_fail_memory(err);
}

static const fa_syntax identities_syntax = {
    .command = "identities",
    .usage = "[--dir DIR] [--json]",
    .about = "List the enrolled identities, with their roles and the expiry dates of their certificates.",
    .examples = "  fedagg identities --dir fed\n",
    .groups = {{"Options", FA_REGISTRY("option", list_options)}, FA_PLACE_GROUP},
    .finish = fa_place_finish,
};

int fa_command_identities(int argc, char **argv)
{
    settings given = {0};
    int status;
    if (!fa_command_parse(&identities_syntax, argc, argv, &given, &status)) {
        return status;
    }
    fa_identity_table table = {0};
    fa_error err;
    bool ok = fa_identity_table_add_folder(&table, given.place.identities.text, true, &err);
    if (table.count > 0) {
        qsort(table.identities, table.count, sizeof *table.identities, by_name);
    }
    if (ok && !given.json) {
        print_table(&table);
    }
    ok = ok && (!given.json || print_json(&table, &err));
    fa_identity_table_clear(&table);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

/* fedagg init and fedagg renew: a federation's folder, and its server's certificate. */

#include "cli/commands.h"
#include "cli/federation.h"

#define FIELD(member) offsetof(fa_federation_options, member)

// clang-format off
static const fa_option init_options[] = {
    {"host", FA_OPTION_CUSTOM, FIELD(hosts), "NAME", .read = fa_read_host, .repeats = true,
     .help = "A host name or IP address at which sites reach the server. The first one goes into their "
             "credentials files."},
    {"port", FA_OPTION_COUNT, FIELD(port), .fallback = "7070", .min = 1, .max = UINT16_MAX,
     .help = "The port for sites."},
    {"http-port", FA_OPTION_COUNT, FIELD(http_port), .fallback = "7071", .min = 1, .max = UINT16_MAX,
     .help = "The port for the status page, metrics and health checks."},
    {"clients-per-round", FA_OPTION_COUNT, FIELD(clients_per_round), .fallback = "2", .min = 1, .max = 1 << 24,
     .help = "A round closes when it has this many updates."},
    {"days", FA_OPTION_COUNT, FIELD(days), .fallback = FA_DEFAULT_DAYS, .min = 1, .max = FA_MOST_DAYS,
     .help = "How long the server's certificate lasts."},
};
// clang-format on

static bool check_ports(void *settings, fa_error *err)
{
    const fa_federation_options *options = settings;
    return options->port != options->http_port ||
           fa_fail(err, FA_INVALID, "--port and --http-port must differ");
}

static const fa_syntax init_syntax = {
    .command = "init",
    .usage = "DIR --host NAME [options]",
    .about = "Create a folder with everything that a secure daemon needs: a configuration file, a private "
             "certificate authority, the server's certificate, and an admin's credentials. No file is ever "
             "overwritten.",
    .examples = "  fedagg init fed --host fl.example.org --host 192.0.2.7\n"
                "  fedagg enroll site-a --dir fed\n"
                "  fedagg serve --config fed/fedagg.yaml\n",
    .operand = "DIR",
    .operand_field = FIELD(folder),
    .groups = {{"Options", FA_REGISTRY("option", init_options)}},
    .required = {"host"},
    .finish = check_ports,
};

int fa_command_init(int argc, char **argv)
{
    fa_federation_options options = {0};
    int status;
    if (!fa_command_parse(&init_syntax, argc, argv, &options, &status)) {
        return status;
    }
    fa_error err;
    if (!fa_federation_create(&options, &err)) {
        return fa_command_fail(&err);
    }
    const char *folder = options.folder;
    printf("%s is ready, for a server at %s. Next:\n"
           "  fedagg enroll site-a --dir %s\n"
           "  fedagg serve --config %s/" FA_CONFIG_FILE "\n"
           "The page will be at https://%s. Its password is the token in %s/" FA_FIRST_ADMIN
               FA_CREDENTIALS_SUFFIX ".\n"
           "To trust the page in a browser, import %s/" FA_BROWSER_FILE
           ", which vouches for no other site.\n",
           folder, fa_host_and_port(options.hosts.items[0], options.port).text, folder, folder,
           fa_host_and_port(options.hosts.items[0], options.http_port).text, folder, folder);
    return FA_EXIT_DONE;
}

typedef struct {
    fa_federation_place place;
    fa_text_list hosts;
    uint64_t days;
} renew_settings;

// clang-format off
static const fa_option renew_options[] = {
    {"host", FA_OPTION_CUSTOM, offsetof(renew_settings, hosts), "NAME", .read = fa_read_host, .repeats = true,
     .implied = "the hosts in the old certificate", .help = "A name or IP address by which sites reach the server."},
    {"days", FA_OPTION_COUNT, offsetof(renew_settings, days), .fallback = FA_DEFAULT_DAYS, .min = 1,
     .max = FA_MOST_DAYS, .help = "How long the certificate lasts."},
};
// clang-format on

static const fa_syntax renew_syntax = {
    .command = "renew",
    .usage = "[--dir DIR] [options]",
    .about = "Issue a new server certificate from the folder's certificate authority. A running daemon "
             "loads it within two seconds, and the sites' credentials stay valid. To get a new key as well, "
             "remove server.key first.",
    .examples = "  fedagg renew --dir fed\n"
                "  fedagg renew --dir fed --host fl.example.org --host 2001:db8::7\n",
    .groups = {{"Options", FA_REGISTRY("option", renew_options)}, FA_PLACE_GROUP},
    .finish = fa_place_finish,
};

int fa_command_renew(int argc, char **argv)
{
    renew_settings settings = {0};
    int status;
    if (!fa_command_parse(&renew_syntax, argc, argv, &settings, &status)) {
        return status;
    }
    const char *folder = settings.place.folder.text;
    time_t expires;
    fa_error err;
    if (!fa_federation_renew(folder, &settings.hosts, settings.days, &expires, &err)) {
        return fa_command_fail(&err);
    }
    printf("%s/" FA_SERVER_FILE " now lasts until %s\n", folder, fa_name_date(expires).text);
    if (settings.hosts.count > 0) {
        printf("Browsers need the new %s/" FA_BROWSER_FILE " in place of the old one\n", folder);
    }
    return FA_EXIT_DONE;
}

#include "cli/federation.h"

#include <libgen.h>
#include <string.h>

#include "server/base/options/yaml_reader.h"

// clang-format off
const fa_option fa_place_options[] = {
    {"dir", FA_OPTION_TEXT, offsetof(fa_federation_place, dir_option), "DIR", .implied = "the current folder",
     .help = "The folder that `fedagg init` made."},
    {"config", FA_OPTION_TEXT, offsetof(fa_federation_place, config_option), "FILE",
     .help = "Instead of --dir: the daemon's configuration file in that folder."},
    {"identities", FA_OPTION_TEXT, offsetof(fa_federation_place, identities_option), "DIR",
     .implied = "as in the configuration", .help = "The directory that the daemon uses as --identities."},
};
// clang-format on

/* Moves to the next key or value at the top of the file, past all that the current one holds. */
static bool next_node(fa_yaml *yaml, fa_error *err)
{
    size_t depth = 0;
    do {
        yaml_event_type_t type = yaml->event.type;
        depth += type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        depth -= depth > 0 && (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT);
        if (!fa_yaml_next(yaml, err)) {
            return false;
        }
    } while (depth > 0);
    return true;
}

/* Leaves `identities` alone unless the file has that key. The rest of the file is serve's to judge. */
static bool find_identities(fa_yaml *yaml, fa_federation_place *place, fa_error *err)
{
    bool ok = true;
    while (ok && yaml->event.type != YAML_MAPPING_START_EVENT && yaml->event.type != YAML_STREAM_END_EVENT) {
        ok = fa_yaml_next(yaml, err);
    }
    ok = ok && (yaml->event.type == YAML_STREAM_END_EVENT || fa_yaml_next(yaml, err));
    while (ok && fa_yaml_text(yaml)) {
        bool wanted = strcmp(fa_yaml_text(yaml), "identities") == 0;
        ok = fa_yaml_next(yaml, err);
        const char *value = ok && wanted && !fa_yaml_is_null(yaml) ? fa_yaml_text(yaml) : NULL;
        if (value) {
            place->identities =
                *value == '/' ? fa_path_of("%s", value) : fa_federation_path(place->folder.text, value);
        }
        ok = ok && next_node(yaml, err);
    }
    return ok;
}

static bool read_config(const char *path, fa_federation_place *place, fa_error *err)
{
    fa_yaml yaml;
    bool ok = fa_yaml_open(&yaml, path, err) &&
              (find_identities(&yaml, place, err) || fa_fail_within(err, "%s:%zu", path, yaml.line));
    fa_yaml_close(&yaml);
    return ok;
}

bool fa_place_finish(void *settings, fa_error *err)
{
    fa_federation_place *place = settings;
    const char *config = place->config_option;
    if (config && place->dir_option) {
        return fa_fail(err, FA_INVALID, "give --dir or --config, not both");
    }
    fa_path copy = fa_path_of("%s", config ? config : "");
    place->folder = fa_path_of("%s", place->dir_option ? place->dir_option : dirname(copy.text));
    if (place->identities_option) {
        place->identities = fa_path_of("%s", place->identities_option);
        return true;
    }
    place->identities = fa_federation_path(place->folder.text, FA_IDENTITIES_FOLDER);
    fa_path usual = fa_federation_path(place->folder.text, FA_CONFIG_FILE);
    if (config || fa_path_is_taken(usual.text)) {
        return read_config(config ? config : usual.text, place, err);
    }
    return fa_path_is_taken(place->identities.text) ||
           fa_fail(err, FA_INVALID,
                   "there is no %s; name the folder that `fedagg init` made with --dir, or else give "
                   "--identities",
                   usual.text);
}

fa_name fa_name_date(time_t time)
{
    fa_name name = {"unknown"};
    struct tm parts;
    if (gmtime_r(&time, &parts)) {
        strftime(name.text, sizeof name.text, "%F", &parts);
    }
    return name;
}

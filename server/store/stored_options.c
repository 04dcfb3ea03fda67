#include "server/store/stored_options.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/digest.h"
#include "server/store/records.h"
#include "server/store/state.h"

enum {
    OPTIONS_FORMAT = 1
};

static fa_path path_of(const char *home)
{
    return fa_path_of("%s/" FA_OPTIONS_FILE, home);
}

/* One wrong digit in --keep-versions would delete versions, so the file carries a digest of its options. */
static bool digest(const json_t *options, fa_digest_text *hex, fa_error *err)
{
    char *text = json_dumps(options, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text) {
        return fa_fail(err, FA_INVALID, "an option is not UTF-8, or there is no memory");
    }
    *hex = fa_digest_hex(fa_digest_of(text, strlen(text)));
    free(text);
    return true;
}

static json_t *parse(const json_t *document, fa_error *err)
{
    json_int_t format = json_integer_value(json_object_get(document, "format"));
    if (!fa_check_format(format, OPTIONS_FORMAT, err)) {
        return NULL;
    }
    json_t *options = json_object_get(document, "options");
    const char *stated = json_string_value(json_object_get(document, "check"));
    fa_digest_text actual = {""};
    if (json_is_object(options) && !digest(options, &actual, err)) {
        return NULL;
    }
    if (format < 1 || !stated || !*stated || strcmp(stated, actual.text) != 0) {
        fa_fail(err, FA_CORRUPT, "it is corrupt; restore it, or remove it and give every option again");
        return NULL;
    }
    return json_incref(options);
}

json_t *fa_stored_options_load(const char *home, fa_error *err)
{
    fa_path path = path_of(home);
    /* Whoever opens the directory next can say better what is wrong with it. */
    if (access(path.text, F_OK) != 0 && errno != EIO) {
        fa_fail(err, FA_NOT_FOUND, "there is no %s", path.text);
        return NULL;
    }
    int fd = fa_fs_open(path.text, O_RDONLY, err);
    if (fd < 0) {
        return NULL;
    }
    json_t *document = json_loadfd(fd, JSON_REJECT_DUPLICATES, NULL);
    fa_fs_close(fd);
    json_t *options = parse(document, err);
    json_decref(document);
    if (!options) {
        fa_fail_within(err, "%s", path.text);
    }
    return options;
}

bool fa_stored_options_save(const char *home, json_t *options, fa_error *err)
{
    fa_digest_text check;
    if (!digest(options, &check, err)) {
        return false;
    }
    json_t *document =
        json_pack("{s:i, s:O, s:s}", "format", OPTIONS_FORMAT, "options", options, "check", check.text);
    bool ok = fa_json_save(path_of(home).text, document, JSON_SORT_KEYS, err);
    json_decref(document);
    return ok;
}

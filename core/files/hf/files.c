#include "core/files/hf/files.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/files/hf/config.h"
#include "core/files/hf/packed.h"
#include "core/files/mapping.h"
#include "core/fs.h"
#include "core/log.h"
#include "core/names.h"
#include "core/text.h"

enum {
    /* The rest of the metadata's room is for the keys that the daemon adds. */
    MAX_WITH_TOKENIZER = FA_MAX_METADATA_BYTES - 2 * FA_MAX_METADATA_ENTRY
};

typedef struct {
    const char *name;
    bool is_tokenizer, has_settings;
} known_file;

/* The Python package's _huggingface/files.py has the same list. */
static const known_file known_files[] = {
    {FA_HF_CONFIG, .has_settings = true},
    {FA_HF_ADAPTER_CONFIG, .has_settings = true},
    {"generation_config.json", .has_settings = true},
    {"preprocessor_config.json", .has_settings = true},
    {"processor_config.json", .has_settings = true},
    {"video_preprocessor_config.json", .has_settings = true},
    {"tokenizer_config.json", .is_tokenizer = true, .has_settings = true},
    {"special_tokens_map.json", .is_tokenizer = true, .has_settings = true},
    {"tokenizer.json", .is_tokenizer = true},
    {"added_tokens.json", .is_tokenizer = true},
    {"vocab.json", .is_tokenizer = true},
    {"vocab.txt", .is_tokenizer = true},
    {"merges.txt", .is_tokenizer = true},
    {"normalizer.json", .is_tokenizer = true},
    {"tekken.json", .is_tokenizer = true},
    {"tokenizer.model", .is_tokenizer = true},
    {"spiece.model", .is_tokenizer = true},
    {"spm.model", .is_tokenizer = true},
    {"sentencepiece.bpe.model", .is_tokenizer = true},
    {"source.spm", .is_tokenizer = true},
    {"target.spm", .is_tokenizer = true},
    {"chat_template.jinja", .is_tokenizer = true},
    {"chat_template.json", .is_tokenizer = true},
};

static fa_name key_of(const known_file *file)
{
    return fa_name_of(FA_META_HF_FILE "%s", file->name);
}

bool fa_hf_is_packed_key(const char *key)
{
    return strncmp(key, FA_META_HF_PACKED, strlen(FA_META_HF_PACKED)) == 0;
}

bool fa_hf_is_file_key(const char *key)
{
    return fnmatch(FA_META_HF_FILE "*", key, 0) == 0 || fa_hf_is_packed_key(key) ||
           strcmp(key, FA_META_HF_TOKENIZER) == 0 || strcmp(key, FA_META_HF_OMITTED) == 0;
}

bool fa_hf_has_tokenizer(const fa_model *model)
{
    bool found = false;
    for (size_t i = 0; i < FA_COUNT(known_files); i++) {
        found |= known_files[i].is_tokenizer && fa_hf_has_packed(model, known_files[i].name);
    }
    return found;
}

bool fa_hf_copy_tokenizer(fa_model *to, const fa_model *from, fa_error *err)
{
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(from, &count);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = !fa_hf_is_packed_key(pairs[i].key) ||
             fa_model_set_metadata(to, pairs[i].key, pairs[i].value, err);
    }
    return ok;
}

/* ---- From a folder */

typedef struct {
    fa_path folder; /* with no links in it */
    bool had_code;
    char omitted[512];
} source;

static void omit(source *self, const char *what, const char *why)
{
    fa_log(FA_LOG_WARNING, "the run does not keep %s from %s: %s", what, self->folder.text, why);
    FA_APPEND(self->omitted, "%s%s", *self->omitted ? ", " : "", what);
}

static bool has_file(const source *self, const char *name)
{
    struct stat status;
    return lstat(fa_path_of("%s/%s", self->folder.text, name).text, &status) == 0;
}

/* Every site can read these files, and a cloned repository may have a link to any file on this machine. */
static bool open_file(const source *self, const char *name, fa_mapping *content, fa_error *err)
{
    fa_path real;
    if (!realpath(fa_path_of("%s/%s", self->folder.text, name).text, real.text)) {
        return fa_fail_errno(err, "cannot open it");
    }
    fa_path inside = fa_path_of("%s/", self->folder.text);
    bool is_inside =
        strncmp(real.text, inside.text, strlen(inside.text)) == 0 && !strstr(real.text, "/.git/");
    if (!is_inside && !strstr(real.text, "/blobs/")) {
        return fa_fail(
            err, FA_INVALID,
            "it is a link that leads out of the folder, and not into a Hugging Face cache; replace "
            "the link with a copy");
    }
    return fa_mapping_open(content, real.text, err);
}

static bool keep_content(source *self, const known_file *file, const fa_mapping *content, fa_model *model,
                         fa_error *err)
{
    if (!file->has_settings || content->size > FA_HF_MAX_UNPACKED) {
        return fa_hf_pack(model, file->name, content->bytes, content->size, err);
    }
    char *text = fa_hf_clean_config(content->bytes, content->size, &self->had_code, err);
    bool ok = text && (file->is_tokenizer ? fa_hf_pack(model, file->name, text, strlen(text), err)
                                          : fa_model_set_metadata(model, key_of(file).text, text, err));
    free(text);
    return ok;
}

/* The file need not exist. */
static bool keep_file(source *self, const known_file *file, fa_model *model, fa_error *err)
{
    fa_mapping content;
    if (!has_file(self, file->name)) {
        return true;
    }
    if (!open_file(self, file->name, &content, err)) {
        return false;
    }
    bool ok = keep_content(self, file, &content, model, err);
    fa_mapping_close(&content);
    return ok;
}

static bool pack_tokenizer(source *self, const fa_model *model, fa_model *packed, fa_error *err)
{
    for (const known_file *file = known_files; file < known_files + FA_COUNT(known_files); file++) {
        if (file->is_tokenizer && !keep_file(self, file, packed, err)) {
            return fa_fail_within(err, "%s", file->name);
        }
    }
    return fa_model_metadata_bytes(model) + fa_model_metadata_bytes(packed) <= MAX_WITH_TOKENIZER ||
           fa_fail(err, FA_LIMIT_EXCEEDED, "even compressed, it would take the metadata over %s",
                   fa_name_bytes(MAX_WITH_TOKENIZER).text);
}

/* All of its files or none, since a part of them might load as a different tokenizer. */
static bool keep_tokenizer(source *self, fa_model *model, fa_error *err)
{
    fa_model *packed = fa_model_create(err);
    if (!packed) {
        return false;
    }
    fa_error problem;
    bool ok = true;
    if (!pack_tokenizer(self, model, packed, &problem)) {
        omit(self, "the tokenizer", problem.message);
    } else if (fa_hf_has_tokenizer(packed)) {
        ok = fa_model_set_metadata(model, FA_META_HF_TOKENIZER, "packed", err) &&
             fa_hf_copy_tokenizer(model, packed, err);
    }
    fa_model_free(packed);
    return ok;
}

static bool keep_files(const char *path, fa_model *model, fa_error *err)
{
    source self = {0};
    if (!realpath(path, self.folder.text) ||
        !(has_file(&self, FA_HF_CONFIG) || has_file(&self, FA_HF_ADAPTER_CONFIG))) {
        return true;
    }
    /* A folder with both kinds of weights gives the whole model, which must not be saved as an adapter. */
    bool is_whole_model =
        has_file(&self, "model.safetensors") || has_file(&self, "model.safetensors.index.json");
    for (const known_file *file = known_files; file < known_files + FA_COUNT(known_files); file++) {
        fa_error problem;
        if (is_whole_model && has_file(&self, FA_HF_CONFIG) &&
            strcmp(file->name, FA_HF_ADAPTER_CONFIG) == 0) {
            continue;
        }
        if (!file->is_tokenizer && !keep_file(&self, file, model, &problem)) {
            omit(&self, file->name, problem.message);
        }
    }
    if (!keep_tokenizer(&self, model, err)) {
        return false;
    }
    if (self.had_code) {
        omit(&self, "custom code",
             "code never travels, and neither do settings that name it, such as auto_map");
    }
    return !*self.omitted || fa_model_set_metadata(model, FA_META_HF_OMITTED, self.omitted, err);
}

fa_model *fa_model_load_with_files(const char *path, fa_error *err)
{
    fa_model *model = fa_model_load(path, err);
    if (model && !keep_files(path, model, err)) {
        fa_model_free(model);
        return NULL;
    }
    return model;
}

/* ---- To a folder */

static bool write_bytes(const char *path, const char *bytes, size_t size, fa_error *err)
{
    fa_temp_file file;
    return fa_temp_file_begin_shared(&file, path, err) &&
           fa_temp_file_end(&file, fa_temp_file_append(&file, bytes, size, err), err);
}

/* Any client may have supplied the metadata, so the settings are cleaned again. */
static bool write_content(const known_file *file, const char *folder, const char *bytes, size_t size,
                          bool *had_code, fa_error *err)
{
    fa_path path = fa_path_of("%s/%s", folder, file->name);
    if (!file->has_settings) {
        return write_bytes(path.text, bytes, size, err);
    }
    char *text = fa_hf_clean_config(bytes, size, had_code, err);
    bool ok = text && write_bytes(path.text, text, strlen(text), err);
    free(text);
    return ok;
}

static bool write_file(const fa_model *model, const known_file *file, const char *folder, bool *had_code,
                       fa_error *err)
{
    if (!file->is_tokenizer) {
        const char *text = fa_model_get_metadata(model, key_of(file).text);
        return !text || write_content(file, folder, text, strlen(text), had_code, err);
    }
    if (!fa_hf_has_packed(model, file->name)) {
        return true;
    }
    size_t size;
    char *bytes = fa_hf_unpack(model, file->name, &size, err);
    bool ok = bytes && write_content(file, folder, bytes, size, had_code, err);
    free(bytes);
    return ok;
}

bool fa_hf_write_files(const fa_model *model, const char *folder, bool *had_code, fa_error *err)
{
    for (const known_file *file = known_files; file < known_files + FA_COUNT(known_files); file++) {
        if (!write_file(model, file, folder, had_code, err)) {
            return fa_fail_within(err, "the run's %s", file->name);
        }
    }
    return true;
}

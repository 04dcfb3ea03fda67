#include "cli/pulled_folder.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/output.h"
#include "core/checked.h"
#include "core/files/hf/files.h"
#include "core/names.h"
#include "server/model/schema.h"

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define ADAPTER_WEIGHTS "adapter_model.safetensors"
#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

enum {
    MAX_SHARDS = 99999
};

/* ---- Names */

static fa_name shard_name(const fa_pulled_folder *self, size_t shard)
{
    return self->shard_count > 1 ? fa_name_of("model-%05zu-of-%05zu.safetensors", shard, self->shard_count)
                                 : fa_name_of("%s", self->is_adapter ? ADAPTER_WEIGHTS : WEIGHTS);
}

static bool is_model_weights(const char *name)
{
    return strcmp(name, WEIGHTS) == 0 || strcmp(name, INDEX) == 0 ||
           fnmatch("model-" FIVE_DIGITS "-of-" FIVE_DIGITS ".safetensors", name, 0) == 0;
}

static bool is_adapter_weights(const char *name)
{
    return strcmp(name, ADAPTER_WEIGHTS) == 0;
}

static bool is_control(const char *name)
{
    return strncmp(name, FA_CONTROL_PREFIX, strlen(FA_CONTROL_PREFIX)) == 0;
}

/* ---- Planning */

static bool check_run(fa_pulled_folder *self, fa_error *err)
{
    const fa_fetched *fetched = self->fetched;
    self->is_adapter = fa_model_get_metadata(fetched->model, FA_META_HF_FILE FA_HF_ADAPTER_CONFIG) != NULL;
    if (!self->is_adapter && !fa_model_get_metadata(fetched->model, FA_META_HF_FILE FA_HF_CONFIG)) {
        return fa_fail(
            err, FA_INVALID,
            "the run has no config.json or adapter_config.json, which it keeps only if it starts "
            "from a Hugging Face folder, or from a transformers or peft model; pull a file such as "
            "DIR/model.safetensors without --format, and put your config.json beside it");
    }
    for (size_t i = 0; i < fa_model_count(fetched->listed); i++) {
        self->has_local |= fetched->roles[i].local;
        if (fetched->details[i].withheld) {
            return fa_fail(
                err, FA_INVALID,
                "tensor '%.200s' is local, and only the sites have its values, so the folder would "
                "be incomplete; at a site, use load_into and then your own model's save_pretrained",
                fa_model_tensors(fetched->listed)[i].name);
        }
    }
    return self->is_adapter || access(fa_path_of("%s/" FA_HF_ADAPTER_CONFIG, self->folder).text, F_OK) != 0 ||
           fa_fail(err, FA_INVALID,
                   "%s holds a peft adapter, which from_pretrained would apply to this model; choose another "
                   "folder",
                   self->folder);
}

/* A further name of a tensor gets a copy of its bytes, unless transformers ties it as it loads. */
static void choose_copies(fa_pulled_folder *self)
{
    const fa_model *listed = self->fetched->listed;
    for (size_t i = 0; i < fa_model_count(listed); i++) {
        self->details[i] = self->fetched->details[i];
    }
    const char *text = fa_model_get_metadata(self->fetched->model, FA_META_HF_TIED);
    json_t *names = text ? json_loads(text, 0, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const fa_tensor *tensor = name ? fa_model_find(listed, name) : NULL;
        if (tensor) {
            self->details[tensor - fa_model_tensors(listed)].tied_to = NULL;
        }
    }
    json_decref(names);
}

/* peft loads only one file. */
static bool assign_shards(fa_pulled_folder *self, fa_error *err)
{
    const fa_model *model = self->fetched->model;
    uint64_t filled = 0;
    self->shard_count = 1;
    for (size_t i = 0; i < fa_model_count(model); i++) {
        const fa_tensor *tensor = &fa_model_tensors(model)[i];
        if (is_control(tensor->name)) {
            continue;
        }
        uint64_t bytes = fa_tensor_dense_bytes(tensor);
        if (!self->is_adapter && filled > 0 && filled + bytes > self->max_shard_size) {
            self->shard_count++;
            filled = 0;
        }
        filled += bytes;
        self->shard_of[i] = self->shard_count;
    }
    return self->shard_count <= MAX_SHARDS ||
           fa_fail(err, FA_LIMIT_EXCEEDED, "that would be over %d shards; raise --max-shard-size",
                   MAX_SHARDS);
}

/* The shard that has that one of the listed names, or 0 if it is left out. */
static size_t shard_of_listed(const fa_pulled_folder *self, size_t listed)
{
    const fa_model *model = self->fetched->model;
    const char *first = self->details[listed].tied_to;
    const fa_tensor *tensor =
        fa_model_find(model, first ? first : fa_model_tensors(self->fetched->listed)[listed].name);
    return tensor ? self->shard_of[tensor - fa_model_tensors(model)] : 0;
}

static void measure(fa_pulled_folder *self)
{
    const fa_model *listed = self->fetched->listed;
    for (size_t i = 0; i < fa_model_count(listed); i++) {
        if (shard_of_listed(self, i) > 0) {
            self->tensors++;
            self->bytes += fa_tensor_dense_bytes(&fa_model_tensors(listed)[i]);
        }
    }
}

static bool write_index(const fa_pulled_folder *self, fa_error *err)
{
    const fa_model *listed = self->fetched->listed;
    json_t *weight_map = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < fa_model_count(listed); i++) {
        size_t shard = shard_of_listed(self, i);
        ok = shard == 0 || json_object_set_new(weight_map, fa_model_tensors(listed)[i].name,
                                               json_string(shard_name(self, shard).text)) == 0;
    }
    json_t *index = json_pack("{s:{s:I}, s:o}", "metadata", "total_size", (json_int_t)self->bytes,
                              "weight_map", weight_map);
    char *text = ok && index ? json_dumps(index, JSON_INDENT(2) | JSON_SORT_KEYS) : NULL;
    json_decref(index);
    fa_temp_file file;
    ok = (text || fa_fail_memory(err)) &&
         fa_temp_file_begin_shared(&file, fa_path_of("%s/" INDEX, self->draft.path.text).text, err) &&
         fa_temp_file_end(&file, fa_temp_file_append(&file, text, strlen(text), err), err);
    free(text);
    return ok;
}

/* ---- The shards */

static bool describe_shard(const fa_pulled_folder *self, size_t first, fa_model *part, fa_error *err)
{
    const fa_model *model = self->fetched->model;
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(model, &count);
    bool ok = fa_model_set_metadata(part, "format", "pt", err);
    for (size_t i = 0; ok && i < count; i++) {
        ok =
            fa_hf_is_file_key(pairs[i].key) || fa_model_set_metadata(part, pairs[i].key, pairs[i].value, err);
    }
    for (size_t i = first; ok && i < fa_model_count(model) && self->shard_of[i] <= self->open_shard; i++) {
        ok = self->shard_of[i] == 0 || fa_model_add(part, &fa_model_tensors(model)[i], err);
    }
    return ok;
}

static bool start_shard(fa_pulled_folder *self, size_t first, fa_error *err)
{
    if (self->open_shard > 0 && !fa_pulled_file_end(&self->shard, true, err)) {
        return false;
    }
    self->open_shard = self->shard_of[first];
    self->shard_path = fa_path_of("%s/%s", self->draft.path.text, shard_name(self, self->open_shard).text);
    fa_fetched part = {
        .model = fa_model_create(err), .listed = self->fetched->listed, .details = self->details};
    bool ok = part.model && describe_shard(self, first, part.model, err) &&
              self->shard.sink.begin(&self->shard.sink, &part, err);
    fa_model_free(part.model);
    return ok;
}

/* Goes on to the next tensor that has bytes to come. */
static bool advance(fa_pulled_folder *self, fa_error *err)
{
    const fa_model *model = self->fetched->model;
    while (self->left == 0 && self->next_tensor < fa_model_count(model)) {
        size_t index = self->next_tensor++;
        self->left = fa_tensor_dense_bytes(&fa_model_tensors(model)[index]);
        if (self->shard_of[index] > self->open_shard && !start_shard(self, index, err)) {
            return false;
        }
    }
    return true;
}

/* ---- The sink */

static bool begin(fa_sink *sink, const fa_fetched *fetched, fa_error *err)
{
    fa_pulled_folder *self = FA_OWNER(sink, fa_pulled_folder, sink);
    fa_pulled_folder_end(self, NULL, err);
    self->fetched = fetched;
    self->details = calloc(fa_model_count(fetched->listed) + 1, sizeof *self->details);
    self->shard_of = calloc(fa_model_count(fetched->model) + 1, sizeof *self->shard_of);
    if (!((self->details && self->shard_of) || fa_fail_memory(err)) || !check_run(self, err)) {
        return false;
    }
    choose_copies(self);
    if (!assign_shards(self, err)) {
        return false;
    }
    measure(self);
    return fa_draft_folder_begin(&self->draft, self->folder, err) &&
           fa_hf_write_files(fetched->model, self->draft.path.text, &self->had_code, err) &&
           (self->shard_count == 1 || write_index(self, err)) && advance(self, err);
}

static bool append(fa_sink *sink, const void *data, size_t size, fa_error *err)
{
    fa_pulled_folder *self = FA_OWNER(sink, fa_pulled_folder, sink);
    for (size_t at = 0; at < size && self->left > 0;) {
        size_t piece = fa_min(size - at, self->left);
        if (self->shard_of[self->next_tensor - 1] > 0 &&
            !self->shard.sink.append(&self->shard.sink, (const char *)data + at, piece, err)) {
            return false;
        }
        at += piece;
        self->left -= piece;
        if (!advance(self, err)) {
            return false;
        }
    }
    return true;
}

bool fa_pulled_folder_check(const char *folder, fa_error *err)
{
    struct stat status;
    fa_path nearest = fa_path_nearest(folder);
    if (strcmp(folder, "-") == 0 || (stat(nearest.text, &status) == 0 && !S_ISDIR(status.st_mode))) {
        return fa_fail(err, FA_INVALID, "cannot save to %s: --format hf needs the name of a folder", folder);
    }
    return access(nearest.text, W_OK | X_OK) == 0 || fa_fail_errno(err, "cannot write in %s", folder);
}

void fa_pulled_folder_init(fa_pulled_folder *self, const char *folder, uint64_t max_shard_size)
{
    *self = (fa_pulled_folder){{begin, append}, folder, max_shard_size};
    fa_pulled_file_init(&self->shard, &self->shard_path);
}

static void mention_gaps(const fa_pulled_folder *self, const fa_model *model)
{
    const char *omitted = fa_model_get_metadata(model, FA_META_HF_OMITTED);
    if (omitted || self->had_code) {
        fprintf(stderr, "The folder lacks what the run does not keep: %s.\n",
                omitted ? fa_output_plain(omitted).text : "custom code");
    }
    if (self->has_local) {
        fputs(
            "The folder has the first values of local tensors, since only the sites have the trained ones.\n",
            stderr);
    }
    if (!fa_hf_has_tokenizer(model)) {
        fputs("The run has no tokenizer files. If the model needs a tokenizer, save it in the folder.\n",
              stderr);
    }
}

bool fa_pulled_folder_end(fa_pulled_folder *self, const fa_model *model, fa_error *err)
{
    if (model && self->open_shard == 0) {
        fa_fail(err, FA_MALFORMED, "the server's model has no tensors");
    }
    bool keep = fa_pulled_file_end(&self->shard, model != NULL, err) &&
                fa_draft_folder_commit(&self->draft, self->shard_count > 1 ? INDEX : shard_name(self, 1).text,
                                       self->is_adapter ? is_adapter_weights : is_model_weights, err);
    if (keep && model) {
        mention_gaps(self, model);
    }
    fa_draft_folder_end(&self->draft);
    free(self->details);
    free(self->shard_of);
    fa_pulled_folder_init(self, self->folder, self->max_shard_size);
    return keep;
}

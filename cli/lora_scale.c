#include "cli/lora_scale.h"

#include <fnmatch.h>
#include <jansson.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/files/hf/files.h"
#include "core/fs.h"

#define ADAPTER_WEIGHTS "adapter_model.safetensors"
#define META_SCALES "adapter.lora_scales" /* from the Python client, if the run has no peft configuration */
#define OR_PYTHON "or push from the Python client, which converts the scale"

static fa_path config_path(const char *path)
{
    bool is_weights = strcmp(path, ADAPTER_WEIGHTS) == 0 || fnmatch("*/" ADAPTER_WEIGHTS, path, 0) == 0;
    return is_weights
               ? fa_path_of("%.*s" FA_HF_ADAPTER_CONFIG, (int)(strlen(path) - strlen(ADAPTER_WEIGHTS)), path)
               : fa_path_of("%s/" FA_HF_ADAPTER_CONFIG, path);
}

static bool is_lora_run(const fa_status *status)
{
    for (const fa_setting *each = status->settings; each < status->settings + status->setting_count; each++) {
        if (strcmp(each->name, "aggregator") == 0) {
            return strcmp(each->text, "lora") == 0;
        }
    }
    return false;
}

static json_t *parse_metadata(const fa_model *model, const char *key)
{
    const char *text = fa_model_get_metadata(model, key);
    return text ? json_loads(text, 0, NULL) : NULL;
}

static double number_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static bool has_entries(const json_t *object, const char *key)
{
    return json_object_size(json_object_get(object, key)) > 0;
}

/* Returns NaN unless the configuration gives every layer one scale. */
static double scale_of(const json_t *config)
{
    if (has_entries(config, "rank_pattern") || has_entries(config, "alpha_pattern")) {
        return NAN;
    }
    double rank = number_in(config, "r");
    return number_in(config, "lora_alpha") /
           (json_is_true(json_object_get(config, "use_rslora")) ? sqrt(rank) : rank);
}

static bool have_same_settings(const json_t *ours, const json_t *theirs)
{
    bool same = number_in(ours, "r") == number_in(theirs, "r") &&
                number_in(ours, "lora_alpha") == number_in(theirs, "lora_alpha");
    const char *const keys[] = {"use_rslora", "rank_pattern", "alpha_pattern"};
    for (size_t i = 0; same && i < FA_COUNT(keys); i++) {
        const json_t *one = json_object_get(ours, keys[i]), *other = json_object_get(theirs, keys[i]);
        same = one == other || json_equal(one, other);
    }
    return same;
}

/* `config` and `scales` are the run's, and each may be NULL. */
static bool compare(const json_t *own, const json_t *config, const json_t *scales, fa_error *err)
{
    if (!config && !scales) {
        return fa_fail(err, FA_INVALID,
                       "it has a scale (alpha / r), but the run began from bare tensors, which have none; "
                       "start the run from a folder that peft saved");
    }
    double ours = scale_of(own);
    double theirs = config                          ? scale_of(config)
                    : has_entries(scales, "others") ? NAN
                                                    : number_in(scales, "scale");
    if (!isfinite(ours) || !isfinite(theirs)) {
        return have_same_settings(own, config) ||
               fa_fail(err, FA_INVALID,
                       "its layers may have other scales (alpha / r) than the run's; use the run's r, "
                       "lora_alpha, use_rslora, rank_pattern and alpha_pattern, " OR_PYTHON);
    }
    return fabs(ours - theirs) <= 1e-12 * fabs(theirs) ||
           fa_fail(err, FA_INVALID,
                   "its scale (alpha / r) is %g, and the run's is %g; train with a lora_alpha that gives the "
                   "run's scale, " OR_PYTHON,
                   ours, theirs);
}

static bool check_config(const char *path, const fa_model *run, fa_error *err)
{
    json_error_t problem;
    json_t *own = json_load_file(path, 0, &problem);
    json_t *config = parse_metadata(run, FA_META_HF_FILE FA_HF_ADAPTER_CONFIG);
    json_t *scales = parse_metadata(run, META_SCALES);
    bool ok = own ? compare(own, config, scales, err) : fa_fail(err, FA_INVALID, "%s", problem.text);
    json_decref(own);
    json_decref(config);
    json_decref(scales);
    return ok || fa_fail_within(err, "%s", path);
}

bool fa_lora_check_scale(fa_client *client, const char *path, fa_error *err)
{
    fa_path config = config_path(path);
    if (access(config.text, F_OK) != 0) {
        return true;
    }
    const fa_status *status = fa_client_status(client, err);
    /* With no model, asking for its outline would wait. The push goes ahead, for the server to refuse. */
    if (!status || !is_lora_run(status) || strcmp(status->state, "empty") == 0) {
        return status != NULL;
    }
    const fa_outline *outline = fa_client_outline(client, FA_NEWEST, err);
    return outline && check_config(config.text, outline->model, err);
}

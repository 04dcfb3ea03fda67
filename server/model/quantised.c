#include "server/model/quantised.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/files/hf/files.h"

#define QUANTISATION_KEY "\"quantization_config\""

enum {
    LONGEST_ENDING = 40,
    MOST_COMPONENTS = 4, /* of a name, in a suggested pattern */
    FLAGS_BYTES = 600,
};

/* The two names of a pair differ only in these endings. */
typedef struct {
    char companion[LONGEST_ENDING], codes[LONGEST_ENDING];
    bool has_any_type; /* the codes may be stored in a float tensor */
} name_pair;

static const name_pair pairs[] = {
    /* GPTQ and AWQ */
    {"scales", "qweight"},
    {"qzeros", "qweight"},
    {"g_idx", "qweight"},
    /* bitsandbytes */
    {".absmax", "", true},
    {".quant_map", "", true},
    {".nested_absmax", "", true},
    {".nested_quant_map", "", true},
    {".quant_state.bitsandbytes__nf4", "", true},
    {".quant_state.bitsandbytes__fp4", "", true},
    {"SCB", "weight"},
    {"weight_format", "weight"},
    /* fp8 checkpoints, and compressed-tensors */
    {"_scale", ""},
    {"_scale_2", ""},
    {"_scale_inv", ""},
    {"_zero_point", ""},
    {"input_scale", "weight"},
    {"_scale", "_packed"},
    {"_global_scale", "_packed"},
    {"_zero_point", "_packed"},
    {"_shape", "_packed"},
    {"_g_idx", "_packed"},
    /* MXFP4 */
    {"_scales", "_blocks"},
    /* MLX */
    {"scales", "weight"},
    {"biases", "weight"},
    /* HQQ */
    {"scale", "W_q"},
    {"zero", "W_q"},
};

typedef enum {
    ORDINARY,
    COMPANION, /* such as a scale */
    SCALE_OF_FROZEN_CODES,
    CODES,
} quantised_part;

typedef struct {
    const fa_roles *roles;
    const fa_tensor *tensors;
    size_t count;
    quantised_part *parts;
    bool *is_covered; /* by a flag that has been suggested */
} survey;

static bool ends_with(const char *name, const char *ending)
{
    size_t length = strlen(name);
    return length >= strlen(ending) && strcmp(name + length - strlen(ending), ending) == 0;
}

/* Counters and lists of indices are scalars, vectors or 64 bits wide. */
static bool could_be_codes(const fa_tensor *tensor)
{
    return fa_dtype_is_opaque(tensor->dtype) ||
           (!fa_dtype_is_float(tensor->dtype) && tensor->dtype != FA_BOOL && tensor->rank >= 2 &&
            fa_dtype_size(tensor->dtype) < sizeof(int64_t));
}

static const fa_tensor *find_codes(const survey *self, const char *companion, const name_pair *pair)
{
    if (!ends_with(companion, pair->companion)) {
        return NULL;
    }
    char name[FA_MAX_TENSOR_NAME + LONGEST_ENDING];
    snprintf(name, sizeof name, "%.*s%s", (int)(strlen(companion) - strlen(pair->companion)), companion,
             pair->codes);
    const fa_role_set *set = fa_roles_find(self->roles, name);
    const fa_tensor *codes = set ? &self->tensors[set - self->roles->of] : NULL;
    return codes && (pair->has_any_type || could_be_codes(codes)) ? codes : NULL;
}

/* A Hugging Face folder says so, even in a format whose names are not listed here. */
static bool says_it_is_quantised(const fa_model *model)
{
    const char *config = fa_model_get_metadata(model, FA_META_HF_FILE FA_HF_CONFIG);
    const char *key = config ? strstr(config, QUANTISATION_KEY) : NULL;
    const char *after = key ? key + strlen(QUANTISATION_KEY) : "";
    return after[strspn(after, ": \t\r\n")] == '{';
}

static void find_parts(survey *self)
{
    bool is_quantised = says_it_is_quantised(self->roles->model);
    for (size_t i = 0; i < self->count; i++) {
        const fa_tensor *tensor = &self->tensors[i];
        if (fa_dtype_is_opaque(tensor->dtype) ||
            ((is_quantised || ends_with(tensor->name, "qweight")) && could_be_codes(tensor))) {
            self->parts[i] = CODES;
        }
        for (const name_pair *pair = pairs; pair < pairs + FA_COUNT(pairs); pair++) {
            const fa_tensor *codes = find_codes(self, tensor->name, pair);
            if (!codes) {
                continue;
            }
            const fa_role_set *set = &self->roles->of[codes - self->tensors];
            self->parts[codes - self->tensors] = CODES;
            if (self->parts[i] != CODES) {
                bool is_scale = fa_dtype_is_float(tensor->dtype) && set->frozen && !set->local;
                self->parts[i] = is_scale ? SCALE_OF_FROZEN_CODES : COMPANION;
            }
        }
    }
}

static bool is_averaged(const survey *self, size_t i)
{
    return !self->roles->of[i].frozen && !self->roles->of[i].local;
}

/* If every site has the same codes, the mean of the scales gives the mean of the weights. That holds for a
 * statistic, since nothing else is done to one. */
static bool would_be_corrupted(const survey *self, size_t i)
{
    return is_averaged(self, i) && self->parts[i] != ORDINARY &&
           !(self->parts[i] == SCALE_OF_FROZEN_CODES && self->roles->of[i].statistic);
}

/* ---- Suggesting flags */

static bool spares_ordinary_tensors(const survey *self, const char *ending)
{
    for (size_t i = 0; i < self->count; i++) {
        if (self->parts[i] == ORDINARY && is_averaged(self, i) && ends_with(self->tensors[i].name, ending)) {
            return false;
        }
    }
    return true;
}

/* Layers name their tensors alike, so the end of a name makes a pattern for many. It may take the whole name.
 */
static const char *shortest_ending(const survey *self, const char *name)
{
    size_t components = 0;
    for (const char *at = name + strlen(name) - 1; at > name && components < MOST_COMPONENTS; at--) {
        if (*at == '.' || *at == '/') {
            components++;
            if (spares_ordinary_tensors(self, at)) {
                return at;
            }
        }
    }
    return name;
}

/* Returns false if there is no room for it. */
static bool suggest_flag(survey *self, const char *name, char *flags)
{
    const char *ending = shortest_ending(self, name);
    if (strlen(flags) + strlen(ending) + sizeof " --freeze '*'" > FLAGS_BYTES) {
        return false;
    }
    char *next = stpcpy(flags + strlen(flags), ending == name ? " --freeze '" : " --freeze '*");
    for (const char *at = ending; *at; at++) {
        *next++ = (char)(strchr("'*[\\", *at) ? '?' : *at); /* a shell or a pattern would misread these */
    }
    stpcpy(next, "'");
    for (size_t i = 0; ending != name && i < self->count; i++) {
        self->is_covered[i] |= ends_with(self->tensors[i].name, ending);
    }
    return true;
}

static bool refuse(survey *self, size_t first, fa_error *err)
{
    char flags[FLAGS_BYTES] = "";
    bool has_room = true;
    for (size_t i = 0; has_room && i < self->count; i++) {
        if (self->parts[i] != ORDINARY && is_averaged(self, i) && !self->is_covered[i]) {
            has_room = suggest_flag(self, self->tensors[i].name, flags);
        }
    }
    const fa_tensor *tensor = &self->tensors[first];
    fa_name reason = fa_dtype_is_opaque(tensor->dtype) ? fa_name_of("is %s", fa_name_dtype(tensor->dtype))
                                                       : fa_name_of("is part of a quantised weight");
    return fa_fail(
        err, FA_INVALID,
        "tensor '%.200s' %s, so it cannot be averaged; to train it, convert it to f32, f16 or bf16. "
        "To carry it unchanged, start the run with%s%s",
        tensor->name, reason.text, *flags ? flags : " --freeze and its name", has_room ? "" : " and so on");
}

bool fa_check_quantised(const fa_roles *roles, fa_error *err)
{
    survey self = {roles, fa_model_tensors(roles->model), fa_model_count(roles->model)};
    self.parts = calloc(self.count, sizeof *self.parts);
    self.is_covered = calloc(self.count, sizeof *self.is_covered);
    bool ok = self.parts && self.is_covered;
    if (ok) {
        find_parts(&self);
    } else {
        fa_fail_memory(err);
    }
    for (size_t i = 0; ok && i < self.count; i++) {
        ok = !would_be_corrupted(&self, i) || refuse(&self, i, err);
    }
    free(self.parts);
    free(self.is_covered);
    return ok;
}

#include "server/model/hint.h"

#include <stdio.h>
#include <string.h>

#include "core/text.h"

enum {
    MOST_COMPARED = 256, /* names, since comparing is slow and runs on an event loop */
    MOST_EDITS = 3,
};

typedef struct {
    char text[600];
} hint;

/* Wrappers add one: "module." from DataParallel, "_orig_mod." from torch.compile. */
static bool hint_extra_prefix(const fa_model *model, const char *name, hint *out)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        if (fa_model_find(model, dot + 1)) {
            snprintf(out->text, sizeof out->text, "it has '%.300s', so remove the prefix '%.*s'", dot + 1,
                     (int)(dot + 1 - name), name);
            return true;
        }
    }
    return false;
}

static bool hint_missing_prefix(const fa_model *model, const char *name, hint *out)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < fa_model_count(model); i++) {
        const char *known = fa_model_tensors(model)[i].name;
        size_t known_length = strlen(known);
        if (known_length > length && known[known_length - length - 1] == '.' &&
            strcmp(known + known_length - length, name) == 0) {
            snprintf(out->text, sizeof out->text, "it has '%.300s', so add the prefix '%.*s'", known,
                     (int)(known_length - length), known);
            return true;
        }
    }
    return false;
}

static bool hint_spelling(const fa_model *model, const fa_tensor *wanted, hint *out)
{
    size_t fewest = MOST_EDITS + 1;
    for (size_t i = 0, compared = 0; i < fa_model_count(model) && compared < MOST_COMPARED; i++) {
        const fa_tensor *known = &fa_model_tensors(model)[i];
        if (fa_model_count(model) > MOST_COMPARED && !fa_tensor_same_shape(known, wanted)) {
            continue;
        }
        compared++;
        size_t edits = fa_text_distance(known->name, wanted->name);
        if (edits < fewest) {
            fewest = edits;
            snprintf(out->text, sizeof out->text, "did you mean '%.300s'?", known->name);
        }
    }
    return fewest <= MOST_EDITS;
}

void fa_hint_unknown_tensor(const fa_model *model, const fa_tensor *wanted, fa_error *err)
{
    hint found;
    bool hinted = hint_extra_prefix(model, wanted->name, &found) ||
                  hint_missing_prefix(model, wanted->name, &found) || hint_spelling(model, wanted, &found);
    if (!hinted) {
        snprintf(found.text, sizeof found.text, "its names are like '%.300s'", fa_model_tensors(model)->name);
    }
    fa_fail(err, FA_UNKNOWN_TENSOR, "the model has no tensor '%.300s'; %s", wanted->name, found.text);
}

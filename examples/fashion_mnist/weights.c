/* The network's weights as fedagg's tensors, and back. */
#include <string.h>

#include "network.h"

static const struct {
    const char *name;
    size_t offset, rank;
    uint64_t shape[2];
} parameters[NETWORK_TENSORS] = {
    {"hidden.weight", offsetof(network, hidden_weight), 2, {HIDDEN, PIXELS}},
    {"hidden.bias", offsetof(network, hidden_bias), 1, {HIDDEN}},
    {"output.weight", offsetof(network, output_weight), 2, {CLASSES, HIDDEN}},
    {"output.bias", offsetof(network, output_bias), 1, {CLASSES}},
};

void network_tensors(const network *net, fa_tensor tensors[NETWORK_TENSORS])
{
    for (size_t i = 0; i < NETWORK_TENSORS; i++) {
        tensors[i] = (fa_tensor){
            .name = parameters[i].name,
            .dtype = FA_F32,
            .rank = parameters[i].rank,
            .shape = parameters[i].shape,
            .values = (const char *)net + parameters[i].offset,
        };
    }
}

bool network_load(network *net, const fa_model *model, fa_error *err)
{
    fa_tensor own[NETWORK_TENSORS];
    network_tensors(net, own);
    for (size_t i = 0; i < NETWORK_TENSORS; i++) {
        const fa_tensor *given = fa_model_find(model, own[i].name);
        if (!given || given->dtype != FA_F32 || !fa_tensor_same_shape(given, &own[i])) {
            return fa_fail(err, FA_INVALID, "the model has no f32 tensor '%s' of this network's shape",
                           own[i].name);
        }
        memcpy((char *)net + parameters[i].offset, given->values, fa_tensor_dense_bytes(given));
    }
    return true;
}

bool network_save(const network *net, const char *path, fa_error *err)
{
    fa_tensor tensors[NETWORK_TENSORS];
    network_tensors(net, tensors);
    fa_model *model = fa_model_create(err);
    bool ok = model != NULL;
    for (size_t i = 0; ok && i < NETWORK_TENSORS; i++) {
        ok = fa_model_add(model, &tensors[i], err);
    }
    ok = ok && fa_model_save(model, path, err);
    fa_model_free(model);
    return ok;
}

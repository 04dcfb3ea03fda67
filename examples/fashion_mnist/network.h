/* A 784-200-10 network with ReLU, trained by plain stochastic gradient descent on OpenBLAS. */
#pragma once

#include <fedagg/model.h>

#include "dataset.h"

enum {
    HIDDEN = 200,
    NETWORK_TENSORS = 4,
};

typedef struct {
    float hidden_weight[HIDDEN * PIXELS], hidden_bias[HIDDEN];
    float output_weight[CLASSES * HIDDEN], output_bias[CLASSES];
} network;

void network_randomize(network *net, unsigned seed);
/* One pass over the data, in an order that the seed decides. Gives the mean loss. */
bool network_train(network *net, const dataset *data, unsigned seed, double *loss, fa_error *err);
double network_accuracy(const network *net, const dataset *data);

/* Views of the weights, named and shaped as PyTorch would have them. */
void network_tensors(const network *net, fa_tensor tensors[NETWORK_TENSORS]);
bool network_load(network *net, const fa_model *model, fa_error *err);
bool network_save(const network *net, const char *path, fa_error *err);

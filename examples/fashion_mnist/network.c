/* The arithmetic. Matrices are row-major, with a row for each example of a batch. */
#include "network.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LEARNING_RATE 0.1F

enum {
    BATCH = 32
};

typedef struct {
    int size;
    uint8_t labels[BATCH];
    float input[BATCH * PIXELS], hidden[BATCH * HIDDEN], output[BATCH * CLASSES];
} batch;

static void fill_uniform(float *weights, int outputs, int inputs, unsigned *seed)
{
    double bound = sqrt(6.0 / inputs); /* keeps the signal's variance through ReLU */
    for (int i = 0; i < outputs * inputs; i++) {
        weights[i] = (float)(bound * (2.0 * rand_r(seed) / RAND_MAX - 1));
    }
}

void network_randomize(network *net, unsigned seed)
{
    memset(net, 0, sizeof *net);
    fill_uniform(net->hidden_weight, HIDDEN, PIXELS, &seed);
    fill_uniform(net->output_weight, CLASSES, HIDDEN, &seed);
}

/* Takes the examples from place `start` of `order`, or of the data if that is NULL. */
static void fill_batch(batch *b, const dataset *data, const size_t *order, size_t start)
{
    for (b->size = 0; b->size < BATCH && start < data->count; b->size++, start++) {
        size_t example = order ? order[start] : start;
        b->labels[b->size] = data->labels[example];
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            b->input[b->size * PIXELS + pixel] = (float)data->images[example][pixel] * (1.0F / 255);
        }
    }
}

/* y = x weight' + bias */
static void apply_layer(const float *weight, const float *bias, int outputs, int inputs, int rows,
                        const float *x, float *y)
{
    for (int row = 0; row < rows; row++) {
        cblas_scopy(outputs, bias, 1, &y[row * outputs], 1);
    }
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, outputs, inputs, 1, x, inputs, weight, inputs,
                1, y, outputs);
}

/* One step down the slope, given the layer's input x and the loss's gradient at its output. */
static void adjust_layer(float *weight, float *bias, int outputs, int inputs, int rows, const float *x,
                         const float *gradient)
{
    float step = -LEARNING_RATE / (float)rows;
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, outputs, inputs, rows, step, gradient, outputs, x,
                inputs, 1, weight, inputs);
    for (int row = 0; row < rows; row++) {
        cblas_saxpy(outputs, step, &gradient[row * outputs], 1, bias, 1);
    }
}

static void forward(const network *net, batch *b)
{
    apply_layer(net->hidden_weight, net->hidden_bias, HIDDEN, PIXELS, b->size, b->input, b->hidden);
    for (int i = 0; i < b->size * HIDDEN; i++) {
        b->hidden[i] = b->hidden[i] > 0 ? b->hidden[i] : 0;
    }
    apply_layer(net->output_weight, net->output_bias, CLASSES, HIDDEN, b->size, b->hidden, b->output);
}

static int best_class(const float *scores)
{
    int best = 0;
    for (int i = 1; i < CLASSES; i++) {
        best = scores[i] > scores[best] ? i : best;
    }
    return best;
}

/* Gives the softmax cross-entropy of one example, and replaces its scores with the gradient. */
static double take_loss(float *scores, int label)
{
    float top = scores[best_class(scores)];
    float sum = 0;
    for (int i = 0; i < CLASSES; i++) {
        sum += expf(scores[i] - top);
    }
    float log_sum = top + logf(sum);
    float loss = log_sum - scores[label];
    for (int i = 0; i < CLASSES; i++) {
        scores[i] = expf(scores[i] - log_sum) - (float)(i == label);
    }
    return loss;
}

/* Gives the batch's summed loss. */
static double learn(network *net, batch *b)
{
    forward(net, b);
    double loss = 0;
    for (int row = 0; row < b->size; row++) {
        loss += take_loss(&b->output[row * CLASSES], b->labels[row]);
    }
    float gradient[BATCH * HIDDEN];
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, b->size, HIDDEN, CLASSES, 1, b->output, CLASSES,
                net->output_weight, HIDDEN, 0, gradient, HIDDEN);
    for (int i = 0; i < b->size * HIDDEN; i++) {
        gradient[i] = b->hidden[i] > 0 ? gradient[i] : 0;
    }
    adjust_layer(net->output_weight, net->output_bias, CLASSES, HIDDEN, b->size, b->hidden, b->output);
    adjust_layer(net->hidden_weight, net->hidden_bias, HIDDEN, PIXELS, b->size, b->input, gradient);
    return loss;
}

bool network_train(network *net, const dataset *data, unsigned seed, double *loss, fa_error *err)
{
    size_t *order = calloc(data->count, sizeof *order);
    if (!order) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < data->count; i++) {
        size_t place = (size_t)rand_r(&seed) % (i + 1);
        order[i] = order[place];
        order[place] = i;
    }
    *loss = 0;
    for (size_t start = 0; start < data->count; start += BATCH) {
        batch b;
        fill_batch(&b, data, order, start);
        *loss += learn(net, &b) / (double)data->count;
    }
    free(order);
    return true;
}

double network_accuracy(const network *net, const dataset *data)
{
    size_t right = 0;
    for (size_t start = 0; start < data->count; start += BATCH) {
        batch b;
        fill_batch(&b, data, NULL, start);
        forward(net, &b);
        for (int row = 0; row < b.size; row++) {
            right += best_class(&b.output[row * CLASSES]) == b.labels[row];
        }
    }
    return (double)right / (double)data->count;
}

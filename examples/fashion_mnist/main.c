/* Federated training on Fashion-MNIST. scripts/demo runs it; federation.c is the part to copy. */
#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "federation.h"

enum {
    EXIT_USAGE = 2,
    MAX_SITES = 10000,
};

typedef struct {
    network net;
    dataset data;
} workspace;

static bool init(workspace *work, char **arguments, fa_error *err)
{
    network_randomize(&work->net, 1);
    return network_save(&work->net, arguments[0], err);
}

static bool parse_count(const char *text, unsigned long limit, unsigned *count, fa_error *err)
{
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    if (*end || value < 1 || value > limit) {
        return fa_fail(err, FA_INVALID, "expected a number from 1 to %lu, got '%s'", limit, text);
    }
    *count = (unsigned)value;
    return true;
}

static bool train(workspace *work, char **arguments, fa_error *err)
{
    unsigned site, sites;
    return parse_count(arguments[2], MAX_SITES, &sites, err) &&
           parse_count(arguments[1], sites, &site, err) &&
           dataset_load(&work->data, "train", site - 1, sites, err) &&
           federation_train(arguments[0], site, &work->net, &work->data, err);
}

static bool watch(workspace *work, char **arguments, fa_error *err)
{
    return dataset_load(&work->data, "t10k", 0, 1, err) &&
           federation_watch(arguments[0], &work->net, &work->data, err);
}

static bool evaluate(workspace *work, char **arguments, fa_error *err)
{
    fa_model *model = fa_model_load(arguments[0], err);
    bool ready =
        model && network_load(&work->net, model, err) && dataset_load(&work->data, "t10k", 0, 1, err);
    fa_model_free(model);
    if (ready) {
        printf("test accuracy %.2f%%\n", 100 * network_accuracy(&work->net, &work->data));
    }
    return ready;
}

typedef struct {
    const char *name;
    int argument_count;
    bool (*run)(workspace *work, char **arguments, fa_error *err);
    const char *arguments, *summary;
} command;

static const command commands[] = {
    {"init", 1, init, "FILE", "write an untrained model"},
    {"train", 3, train, "HOST:PORT SITE SITES", "train as site 1 to SITES, on that share of the data"},
    {"watch", 1, watch, "HOST:PORT", "print the test accuracy after each round"},
    {"evaluate", 1, evaluate, "FILE", "print a model's test accuracy"},
    {0},
};

static void print_usage(FILE *out)
{
    fputs("Usage: fedagg-fashion-mnist COMMAND ARGUMENT...\n\n", out);
    for (const command *row = commands; row->name; row++) {
        fprintf(out, "  %-8s %-22s %s\n", row->name, row->arguments, row->summary);
    }
}

static int run(const command *chosen, char **arguments)
{
    static workspace work; /* too large for the stack */
    fa_error err;
    bool done = chosen->run(&work, arguments, &err);
    dataset_clear(&work.data);
    if (!done) {
        fprintf(stderr, "fedagg-fashion-mnist: %s\n", err.message);
    }
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    openblas_set_num_threads(1); /* the sites share one machine */
    for (const command *row = commands; row->name; row++) {
        if (argc == 2 + row->argument_count && strcmp(argv[1], row->name) == 0) {
            return run(row, argv + 2);
        }
    }
    bool asked = argc == 2 && strcmp(argv[1], "--help") == 0;
    print_usage(asked ? stdout : stderr);
    return asked ? EXIT_SUCCESS : EXIT_USAGE;
}

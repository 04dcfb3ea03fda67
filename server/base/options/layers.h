/* The sources of options, which are applied from the weakest to the strongest. An fa_layers lasts for
 * one call of fa_options_parse, and belongs to that call's thread. This header is private to the
 * folder. */
#pragma once

#include "server/base/options/options.h"

typedef enum {
    FA_LAYER_NONE,
    FA_LAYER_FILE,
    FA_LAYER_VARIABLES,
    FA_LAYER_FLAGS,
} fa_layer;

typedef struct {
    const fa_syntax *syntax;
    char *settings;
    uint8_t given[FA_MAX_OPTIONS]; /* for each option, the last fa_layer to give it */
} fa_layers;

/* A list loses what a weaker layer gave it. Errors do not name the option. */
bool fa_layers_set(fa_layers *layers, fa_layer layer, const fa_option_cursor *at, const char *text,
                   fa_error *err);

/* Returns the settings' fa_option_file, or NULL unless the syntax is configurable. */
fa_option_file *fa_layers_file(const fa_layers *layers);

/* Formats a text that the fa_option_file owns, and that lasts until it is closed. */
__attribute__((format(printf, 3, 4))) const char *fa_layers_format(const fa_layers *layers, fa_error *err,
                                                                   const char *format, ...);

bool fa_layers_read_file(fa_layers *layers, const char *path, fa_error *err);
bool fa_layers_read_variables(fa_layers *layers, fa_error *err);

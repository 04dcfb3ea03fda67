/* Under --aggregator lora, factors travel at the scale (alpha / r) of the run's first model. The daemon never
 * sees a site's scale, so `fedagg push` checks it wherever peft's adapter_config.json states it. */
#pragma once

#include "fedagg/client.h"

/* `path` is what is being pushed. It passes without a call to the server unless it is a peft adapter: a
 * folder that peft saved, or the weights within one. */
bool fa_lora_check_scale(fa_client *client, const char *path, fa_error *err);

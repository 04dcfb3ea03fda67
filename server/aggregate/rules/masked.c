#include "server/aggregate/rules/masked.h"

#include "server/aggregate/rules/rule.h"

static bool admit(const fa_staged_update *update, fa_error *err)
{
    return update->meta.attempt != 0 ||
           fa_fail(err, FA_INCOMPLETE,
                   "this run has --secure-aggregation, so it takes only masked updates; use a client that "
                   "supports it, and give `fedagg push` the round's model as --base");
}

const fa_rule fa_rule_masked = {
    .is_masked = true, .buffers_updates = true, .needs_whole = true, .takes_noise = true, .admit = admit};

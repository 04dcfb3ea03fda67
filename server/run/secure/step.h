/* Takes a site's step in the secure protocol. Any holder of the run's slot may call it. */
#pragma once

#include "server/run/run.h"
#include "server/run/secure/answer.h"

/* Gives FA_PROCEED once it has called `use`, which has the run's lock and must not call into the run. After
 * FA_WAIT, call it again whenever the slot's `moved` is raised. FA_REFUSE comes with an
 * error. `is_taken` starts as false, and is set once the groups have seen the message. */
fa_round_verdict fa_secure_step(fa_run *run, const fa_secure_message *message, bool *is_taken,
                                fa_answer_user *use, void *context, fa_error *err);

/* Calls of the Admin service, for fedagg's own commands. */
#pragma once

#include "clients/c/answers.h"

/* Sends one request, and returns its one answer, which lasts until fa_kept_clear(answer). It tries again with
 * the client's patience, so the request must be safe to repeat. The answer's text is as the server sent it:
 * scrub it before printing. */
void *fa_admin_call(fa_client *client, const fa_method *method, const ProtobufCMessage *request,
                    fa_kept *answer, fa_error *err);

#include "server/base/cost/reading.h"

#include <string.h>

#include "server/base/cost/request.h"

uint64_t fa_request_time_in(const fa_request *request, const char *phase, uint64_t now)
{
    for (size_t row = 0; request && row < request->record.count; row++) {
        const fa_phase_cost *cost = &request->record.phases[row];
        if (strcmp(request->meter->phases.all[cost->phase].name, phase) == 0) {
            const fa_frame *top = fa_op_stack_top(&request->stack);
            return cost->times[FA_WALL] + (top && top->tag == row ? now - top->started : 0);
        }
    }
    return 0;
}

uint64_t fa_request_bytes(const fa_request *request, fa_bytes_kind kind)
{
    return request ? request->record.bytes[kind] : 0;
}

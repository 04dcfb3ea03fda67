/* `auto` takes SIMD, then BLAS, then the reference, except that it keeps BLAS wherever this machine's
 * calibration has it within 10% of SIMD. Without a calibration SIMD is the safe choice: BLAS needs a call for
 * each update and tile, and has not been faster on any CPU that was measured. */
#include "kernels/choice.h"

#include "kernels/factory.h"

enum {
    BLAS_KEPT_UP_TO = 110 /* percent of SIMD's time */
};

static unsigned auto_score(const fa_calibration *calibration, const fa_kernel *kernel)
{
    if (kernel->backend == FA_BACKEND_BLAS) {
        const fa_comparison *measured = fa_calibration_find(calibration, kernel->name);
        return measured && measured->blas_percent <= BLAS_KEPT_UP_TO ? 3 : 1;
    }
    return kernel->backend == FA_BACKEND_SIMD ? 2 : 0;
}

unsigned fa_choice_score(const fa_choice *choice, const fa_kernel *kernel)
{
    unsigned backend = kernel->backend == choice->preferred ? 4 : auto_score(&choice->calibration, kernel);
    return backend << 8 | kernel->isa; /* wider instruction sets come later in the enum */
}

fa_name fa_choice_explain(const fa_choice *choice, const fa_kernel *selected)
{
    if (selected->backend == choice->preferred) {
        return fa_name_of("--kernel-backend is %s", fa_backend_name(choice->preferred));
    }
    const fa_comparison *measured = fa_calibration_find(&choice->calibration, selected->name);
    if (!measured) {
        return fa_name_of("this machine is not calibrated; --calibrate compares BLAS with SIMD");
    }
    return fa_name_of("BLAS took %u%% of SIMD's time here, and is kept up to %d%%", measured->blas_percent,
                      BLAS_KEPT_UP_TO);
}

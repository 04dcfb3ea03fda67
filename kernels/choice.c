#include "kernels/choice.h"

#include "core/registry.h"

/* What `auto` does, drawn from bench/run-kernels: it takes SIMD, then BLAS, then the reference, except that
 * it keeps BLAS for these, where BLAS is within 10% of the fastest. */
static const char *const blas_keeps_up[] = {
    "FedAvg(f64, f64, dense)",
};

static unsigned auto_score(const fa_kernel *kernel)
{
    static const fa_registry kept = FA_REGISTRY("kernel", blas_keeps_up);
    switch (kernel->backend) {
    case FA_BACKEND_BLAS:
        return fa_registry_find(&kept, kernel->name) ? 3 : 1;
    case FA_BACKEND_SIMD:
        return 2;
    default:
        return 0;
    }
}

unsigned fa_kernel_score(const fa_kernel *kernel, fa_backend preferred)
{
    unsigned backend = kernel->backend == preferred ? 4 : auto_score(kernel);
    return backend << 8 | kernel->isa; /* wider instruction sets come later in the enum */
}

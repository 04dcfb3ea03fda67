/* The kernels' self-test with no library but libc, for scripts/test-arm64. */
#include <stdio.h>

#include "kernels/factory.h"
#include "kernels/self_test.h"

int main(void)
{
    fa_error err;
    fa_factory *factory = fa_factory_create(FA_BACKEND_AUTO, &err);
    bool ok = factory != NULL;
    size_t passed = 0;
    size_t neon = 0;
    for (size_t i = 0; ok && i < fa_factory_count(factory); i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        if (kernel->launch) {
            ok = fa_kernel_self_test(kernel, &err);
            passed++;
            neon += kernel->isa == FA_ISA_NEON;
        }
    }
    fa_factory_free(factory);
    if (!ok || neon == 0) {
        fprintf(stderr, "%s\n", ok ? "no NEON kernel ran" : err.message);
        return 1;
    }
    printf("%zu kernels passed, %zu of them for NEON.\n", passed, neon);
    return 0;
}

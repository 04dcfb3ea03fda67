/* Back ends and instruction sets: their names, and what this CPU can run. */
#include "kernels/factory.h"

#include "core/registry.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

typedef struct {
    const char *name;
    fa_backend backend;
} backend_row;

static const backend_row backends[] = {
    [FA_BACKEND_AUTO] = {"auto", FA_BACKEND_AUTO},
    [FA_BACKEND_BLAS] = {"blas", FA_BACKEND_BLAS},
    [FA_BACKEND_SIMD] = {"simd", FA_BACKEND_SIMD},
    [FA_BACKEND_REFERENCE] = {"reference", FA_BACKEND_REFERENCE},
};

const char *fa_backend_name(fa_backend backend)
{
    return (size_t)backend < FA_COUNT(backends) ? backends[backend].name : "unknown";
}

bool fa_backend_parse(const char *name, fa_backend *backend, fa_error *err)
{
    static const fa_registry registry = FA_REGISTRY("kernel back end", backends);
    const backend_row *row = fa_registry_require(&registry, name, err);
    if (row) {
        *backend = row->backend;
    }
    return row != NULL;
}

const char *fa_isa_name(fa_isa isa)
{
    static const char *const names[] = {
        [FA_ISA_ANY] = "any",       [FA_ISA_NEON] = "neon",       [FA_ISA_AVX2] = "avx2",
        [FA_ISA_AVX512] = "avx512", [FA_ISA_VAES256] = "vaes256", [FA_ISA_VAES512] = "vaes512"};
    return (size_t)isa < FA_COUNT(names) ? names[isa] : "unknown";
}

#if defined(__x86_64__)

/* Not every compiler's __builtin_cpu_supports knows this one. */
static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
}

static bool has_vaes(void)
{
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("aes") && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
           (ecx & bit_VAES);
}

bool fa_isa_supported(fa_isa isa)
{
    switch (isa) {
    case FA_ISA_AVX2:
        return has_avx2();
    case FA_ISA_AVX512:
        return has_avx512();
    case FA_ISA_VAES256:
        return has_avx2() && has_vaes();
    case FA_ISA_VAES512:
        return has_avx512() && has_vaes();
    default:
        return isa == FA_ISA_ANY;
    }
}

#elif defined(__aarch64__)

bool fa_isa_supported(fa_isa isa)
{
    return isa == FA_ISA_ANY || isa == FA_ISA_NEON;
}

#else

bool fa_isa_supported(fa_isa isa)
{
    return isa == FA_ISA_ANY;
}

#endif

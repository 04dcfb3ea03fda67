/* Macros that register kernels. The tables that they make are constant, so any thread may read them.
 *
 * A kernel's body is an FA_INLINE function that takes its element types as arguments. A registration stamps
 * it out for each entry in a list of types, where those arguments are constants and every test of them folds
 * away. The result is a family of rows, which kernels/table.c lists by name. */
#pragma once

#include "core/checked.h"
#include "kernels/choice.h"
#include "kernels/factory.h"

typedef struct fa_registration fa_registration;

/* All but the last two members are the key. */
struct fa_registration {
    const char *op;
    fa_params params;
    fa_backend backend;
    fa_isa isa;
    /* Called once for each factory, and only on a CPU that has `isa`. The factory fills in the name. */
    fa_kernel (*create)(const fa_registration *row);
    void (*launch)(const fa_launch *launch);
};

typedef struct {
    const fa_registration *rows;
    size_t count;
} fa_family;

typedef struct {
    const fa_family *const *families;
    size_t count;
} fa_kernel_table;

extern const fa_kernel_table fa_builtin_kernels;

/* fa_factory_create, from any table and with any calibration. */
fa_factory *fa_factory_create_from(const fa_kernel_table *table, const fa_choice *choice, fa_error *err);

/* The creator of a kernel that needs no workspace and no setting up. */
fa_kernel fa_create_plain(const fa_registration *row);

#define FA_INLINE static inline __attribute__((always_inline))

/* What lets a function use an instruction set that the rest of the program may not. */
#define FA_TARGET_ANY
#define FA_TARGET_NEON
#define FA_TARGET_AVX2 __attribute__((target("avx2,fma,f16c")))
#define FA_TARGET_AVX512 __attribute__((target("avx2,fma,f16c,avx512f,avx512bw")))
#define FA_TARGET_VAES256 __attribute__((target("avx2,aes,vaes")))
#define FA_TARGET_VAES512 __attribute__((target("avx2,avx512f,avx512bw,aes,vaes")))

/* Defines `family`, with a kernel for each type A in the list TYPES. Its params-info is PARAMS(A), and it
 * runs body(launch, A). BACKEND and ISA are the enums' last words, as in SIMD and AVX2. */
#define FA_REGISTER_1(family, op, PARAMS, TYPES, BACKEND, ISA, creator, body)                                \
    TYPES(FA_LAUNCHER_1, family, ISA, body)                                                                  \
    static const fa_registration family##_rows[] = {                                                         \
        TYPES(FA_ROW_1, family, op, PARAMS, BACKEND, ISA, creator)};                                         \
    const fa_family family = {family##_rows, FA_COUNT(family##_rows)}

/* The same for pairs, such as wire and sum, or value and index: PARAMS(A, B) and body(launch, A, B). */
#define FA_REGISTER_2(family, op, PARAMS, TYPES, BACKEND, ISA, creator, body)                                \
    TYPES(FA_LAUNCHER_2, family, ISA, body)                                                                  \
    static const fa_registration family##_rows[] = {                                                         \
        TYPES(FA_ROW_2, family, op, PARAMS, BACKEND, ISA, creator)};                                         \
    const fa_family family = {family##_rows, FA_COUNT(family##_rows)}

/* Lists of types. */
/* clang-format off */
#define FA_FLOATS(X, ...) \
    X(FA_F64, __VA_ARGS__) X(FA_F32, __VA_ARGS__) X(FA_F16, __VA_ARGS__) X(FA_BF16, __VA_ARGS__)
#define FA_SMALL_INTEGERS(X, ...) \
    X(FA_I32, __VA_ARGS__) X(FA_I16, __VA_ARGS__) X(FA_I8, __VA_ARGS__) \
    X(FA_U32, __VA_ARGS__) X(FA_U16, __VA_ARGS__) X(FA_U8, __VA_ARGS__) X(FA_BOOL, __VA_ARGS__)
#define FA_WIDE_INTEGERS(X, ...) X(FA_I64, __VA_ARGS__) X(FA_U64, __VA_ARGS__)
#define FA_STEPS(X, ...) X(FA_I8, __VA_ARGS__) X(FA_I4, __VA_ARGS__) /* the values of blocks */
#define FA_SUMS(X, ...) X(FA_F64, __VA_ARGS__) X(FA_F32, __VA_ARGS__)
/* clang-format on */

/* Lists of pairs. */
#define FA_FLOATS_AND_SUMS(X, ...) FA_FLOATS(X, FA_F64, __VA_ARGS__) FA_FLOATS(X, FA_F32, __VA_ARGS__)
#define FA_STEPS_AND_SUMS(X, ...) FA_STEPS(X, FA_F64, __VA_ARGS__) FA_STEPS(X, FA_F32, __VA_ARGS__)
#define FA_FLOATS_AND_INDICES(X, ...) FA_FLOATS(X, FA_I32, __VA_ARGS__) FA_FLOATS(X, FA_I64, __VA_ARGS__)
#define FA_SMALL_INTEGERS_AND_SUM(X, ...) FA_SMALL_INTEGERS(X, FA_F64, __VA_ARGS__)
#define FA_WIDE_INTEGERS_AND_SUM(X, ...) FA_WIDE_INTEGERS(X, FA_EXACT, __VA_ARGS__)

/* The parts of the two macros above. */
#define FA_LAUNCHER_1(A, family, ISA, body)                                                                  \
    FA_TARGET_##ISA static void family##_##A(const fa_launch *launch)                                        \
    {                                                                                                        \
        body(launch, A);                                                                                     \
    }
#define FA_LAUNCHER_2(A, B, family, ISA, body)                                                               \
    FA_TARGET_##ISA static void family##_##A##_##B(const fa_launch *launch)                                  \
    {                                                                                                        \
        body(launch, A, B);                                                                                  \
    }
#define FA_ROW_1(A, family, op, PARAMS, BACKEND, ISA, creator)                                               \
    {op, PARAMS(A), FA_BACKEND_##BACKEND, FA_ISA_##ISA, creator, family##_##A},
#define FA_ROW_2(A, B, family, op, PARAMS, BACKEND, ISA, creator)                                            \
    {op, PARAMS(A, B), FA_BACKEND_##BACKEND, FA_ISA_##ISA, creator, family##_##A##_##B},

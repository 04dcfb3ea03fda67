#include "core/names.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/text.h"

const char *fa_name_dtype(fa_dtype dtype)
{
    static const char *const names[FA_DTYPE_COUNT] = {
        [FA_NO_DTYPE] = "unknown",
        [FA_F64] = "f64",
        [FA_F32] = "f32",
        [FA_F16] = "f16",
        [FA_BF16] = "bf16",
        [FA_I64] = "i64",
        [FA_I32] = "i32",
        [FA_I16] = "i16",
        [FA_I8] = "i8",
        [FA_U64] = "u64",
        [FA_U32] = "u32",
        [FA_U16] = "u16",
        [FA_U8] = "u8",
        [FA_BOOL] = "bool",
        [FA_EXACT] = "exact",
        [FA_BINNED] = "binned",
        [FA_I4] = "i4",
        [FA_F8_E4M3] = "f8_e4m3",
        [FA_F8_E5M2] = "f8_e5m2",
        [FA_F8_E4M3FNUZ] = "f8_e4m3fnuz",
        [FA_F8_E5M2FNUZ] = "f8_e5m2fnuz",
        [FA_F8_E8M0] = "f8_e8m0",
        [FA_F6_E2M3] = "f6_e2m3",
        [FA_F6_E3M2] = "f6_e3m2",
        [FA_F4] = "f4",
        [FA_C64] = "c64",
    };
    return names[(unsigned)dtype < FA_DTYPE_COUNT && names[dtype] ? dtype : FA_NO_DTYPE];
}

const char *fa_name_layout(fa_layout layout)
{
    static const char *const names[FA_LAYOUT_COUNT] = {[FA_DENSE] = "dense",
                                                       [FA_SPARSE] = "sparse",
                                                       [FA_ROWS] = "rows",
                                                       [FA_BLOCKS] = "blocks",
                                                       [FA_SUM] = "sum"};
    return (unsigned)layout < FA_LAYOUT_COUNT ? names[layout] : "unknown";
}

fa_name fa_name_of(const char *format, ...)
{
    fa_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

fa_name fa_name_call(const char *op, const char *const *arguments, size_t count)
{
    fa_name name = fa_name_of("%s(", op);
    for (size_t i = 0; i < count; i++) {
        FA_APPEND(name.text, "%s%s", i > 0 ? ", " : "", arguments[i]);
    }
    FA_APPEND(name.text, ")");
    return name;
}

fa_name fa_name_path(const char *parent, const char *child)
{
    return fa_name_of("%s%s%s", parent, *parent ? "::" : "", child);
}

fa_name fa_name_shape(const uint64_t *shape, size_t rank)
{
    fa_name name = {"["};
    for (size_t i = 0; i < rank; i++) {
        FA_APPEND(name.text, "%s%" PRIu64, i > 0 ? ", " : "", shape[i]);
    }
    FA_APPEND(name.text, "]");
    return name;
}

fa_name fa_name_real(double number)
{
    fa_name name = fa_name_of("%.15g", number);
    for (int digits = 16; digits <= 17 && strtod(name.text, NULL) != number; digits++) {
        name = fa_name_of("%.*g", digits, number);
    }
    return name;
}

fa_name fa_name_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    while (amount >= 1024) {
        amount /= 1024;
        unit++;
    }
    return fa_name_of("%.*f %s", unit > 0, amount, units[unit]);
}

fa_name fa_name_duration(uint64_t nanoseconds)
{
    static const struct {
        const char *name;
        double seconds, used_from;
    } units[] = {
        {"h", 3600, 7200}, {"min", 60, 120}, {"s", 1, 0.9995}, {"ms", 1e-3, 0.9995e-3}, {"us", 1e-6, 0}};
    double seconds = fa_seconds(nanoseconds);
    size_t unit = 0;
    while (unit + 1 < FA_COUNT(units) && seconds < units[unit].used_from) {
        unit++;
    }
    return fa_name_of("%.3g %s", seconds / units[unit].seconds, units[unit].name);
}

/* Order in plain C, a column at a time. */
#include "kernels/element.h"
#include "kernels/order/order.h"

FA_INLINE bool is_less(fa_dtype type, fa_element a, fa_element b)
{
    return type == FA_U64 ? a.u64 < b.u64 : type == FA_I64 ? (int64_t)a.u64 < (int64_t)b.u64 : a.f64 < b.f64;
}

/* A Shell sort, since qsort may allocate. Floats come out as f64. */
FA_INLINE const fa_element *sort_column(const fa_order_args *args, size_t column, fa_dtype type)
{
    fa_element *sorted = args->room;
    for (size_t row = 0; row < args->rows; row++) {
        size_t index = row * args->stride + column;
        if (type == FA_F32) {
            sorted[row].f64 = fa_element_load(type, args->values, index);
        } else {
            memcpy(&sorted[row], fa_input_at(type, args->values, index), sizeof *sorted);
        }
    }
    for (size_t gap = args->rows; gap > 1;) {
        gap = gap / 3 + 1;
        for (size_t next = gap; next < args->rows; next++) {
            fa_element moved = sorted[next];
            size_t at = next;
            for (; at >= gap && is_less(type, moved, sorted[at - gap]); at -= gap) {
                sorted[at] = sorted[at - gap];
            }
            sorted[at] = moved;
        }
    }
    return sorted;
}

/* The values nearest the median lie side by side, and this is the first. */
static size_t first_nearest(const fa_element *sorted, size_t rows, size_t kept)
{
    double median = 0.5 * sorted[(rows - 1) / 2].f64 + 0.5 * sorted[rows / 2].f64;
    size_t first = 0;
    while (first + kept < rows && median - sorted[first].f64 > sorted[first + kept].f64 - median) {
        first++;
    }
    return first;
}

FA_INLINE void order_floats(const fa_launch *launch, fa_dtype type, fa_dtype sum)
{
    const fa_order_args *args = launch->order;
    size_t kept = args->rows - 2 * args->dropped;
    for (size_t column = 0; column < args->columns; column++) {
        const fa_element *sorted = sort_column(args, column, type);
        size_t first = args->nearest ? first_nearest(sorted, args->rows, kept) : args->dropped;
        double total = 0;
        for (size_t row = first; row < first + kept; row++) {
            total += sorted[row].f64;
        }
        fa_element_store(sum, args->sum, column, total);
    }
}

FA_INLINE void order_integers(const fa_launch *launch, fa_dtype type, fa_dtype sum)
{
    const fa_order_args *args = launch->order;
    for (size_t column = 0; column < args->columns; column++) {
        const fa_element *sorted = sort_column(args, column, type);
        __int128_t total = 0;
        for (size_t row = args->dropped; row < args->rows - args->dropped; row++) {
            total += fa_whole_load(type, &sorted[row]);
        }
        fa_whole_store(sum, fa_output_at(sum, args->sum, column), total);
    }
}

FA_REGISTER_2(fa_order_reference, FA_OP_ORDER, FA_ORDER_PARAMS, FA_ORDER_FLOATS, REFERENCE, ANY,
              fa_create_plain, order_floats);
FA_REGISTER_2(fa_order_exact_reference, FA_OP_ORDER, FA_ORDER_PARAMS, FA_WIDE_INTEGERS_AND_SUM, REFERENCE,
              ANY, fa_create_plain, order_integers);

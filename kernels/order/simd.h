/* Order by a sorting network, with a column in each lane. A network has no branch, so one min and one max
 * make the same comparison in every column at once.
 *
 * It is Batcher's odd-even merge sort, on two levels. Groups of eight rows are sorted in registers. The
 * groups are then sorted by the same network, with each comparison replaced by a merge of two groups, after
 * which the first holds the lower half. So a row goes to memory and back once for every three comparisons or
 * so, for any number of rows. The last group is filled up with infinities.
 *
 * Here an fa_vector holds f32 or f64 lanes, as `type` says. Before it includes this, an instruction set
 * defines:
 *
 *   lesser(type, a, b), greater(type, a, b)
 *   choose_if_above(a, b, then, otherwise)     f64 lanes: a > b ? then : otherwise */
#pragma once

#include "kernels/order/order.h"
#include "kernels/simd/vector.h"

enum {
    GROUP = FA_ORDER_GROUP,
    ORDER_AHEAD = 2 * FA_CACHE_LINE,
};

static const uint8_t sort_eight[][2] = {{0, 1}, {2, 3}, {4, 5}, {6, 7}, {0, 2}, {1, 3}, {1, 2},
                                        {4, 6}, {5, 7}, {5, 6}, {0, 4}, {1, 5}, {2, 6}, {3, 7},
                                        {2, 4}, {3, 5}, {1, 2}, {3, 4}, {5, 6}};
static const uint8_t merge_eights[][2] = {{0, 8},  {1, 9},  {2, 10},  {3, 11},  {4, 12}, {5, 13}, {6, 14},
                                          {7, 15}, {4, 8},  {5, 9},   {6, 10},  {7, 11}, {2, 4},  {3, 5},
                                          {6, 8},  {7, 9},  {10, 12}, {11, 13}, {1, 2},  {3, 4},  {5, 6},
                                          {7, 8},  {9, 10}, {11, 12}, {13, 14}};

FA_SIMD void run_network(fa_dtype type, fa_vector *rows, const uint8_t (*pairs)[2], size_t count)
{
#pragma GCC unroll 32
    for (size_t i = 0; i < count; i++) {
        fa_vector a = rows[pairs[i][0]];
        fa_vector b = rows[pairs[i][1]];
        rows[pairs[i][0]] = lesser(type, a, b);
        rows[pairs[i][1]] = greater(type, a, b);
    }
}

/* Sorts one group, or two as one run. */
FA_SIMD void sort_groups(fa_dtype type, size_t groups, const char *from, size_t stride, fa_vector *to)
{
    fa_vector rows[2 * GROUP];
#pragma GCC unroll 16
    for (size_t i = 0; i < groups * GROUP; i++, from += stride) {
        __builtin_prefetch(from + ORDER_AHEAD);
        rows[i] = fa_vector_load(FA_F64, from);
    }
    run_network(type, rows, sort_eight, FA_COUNT(sort_eight));
    if (groups == 2) {
        run_network(type, rows + GROUP, sort_eight, FA_COUNT(sort_eight));
        run_network(type, rows, merge_eights, FA_COUNT(merge_eights));
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < groups * GROUP; i++) {
        to[i] = rows[i];
    }
}

FA_SIMD void merge_groups(fa_dtype type, fa_vector *low, fa_vector *high)
{
    fa_vector rows[2 * GROUP];
#pragma GCC unroll 8
    for (size_t i = 0; i < GROUP; i++) {
        rows[i] = low[i];
        rows[GROUP + i] = high[i];
    }
    run_network(type, rows, merge_eights, FA_COUNT(merge_eights));
#pragma GCC unroll 8
    for (size_t i = 0; i < GROUP; i++) {
        low[i] = rows[i];
        high[i] = rows[GROUP + i];
    }
}

/* Merges a sorted run of `half` groups, a power of two, with the sorted rest of `groups`. */
FA_SIMD void merge_runs(fa_dtype type, fa_vector *rows, size_t half, size_t groups)
{
    for (size_t gap = half; gap > 0; gap /= 2) {
        for (size_t start = gap == half ? 0 : gap; start + gap < groups; start += 2 * gap) {
            for (size_t i = start; i < fa_min(start + gap, groups - gap); i++) {
                merge_groups(type, rows + i * GROUP, rows + (i + gap) * GROUP);
            }
        }
    }
}

/* Copies `count` rows of `bytes` each, which may be less than a vector, and fills up their last group. */
FA_SIMD void pad_groups(fa_dtype type, const char *from, size_t stride, size_t count, size_t bytes,
                        fa_vector *to)
{
    const float pair[] = {INFINITY, INFINITY};
    double infinity = INFINITY;
    if (type == FA_F32) {
        memcpy(&infinity, pair, sizeof infinity);
    }
    for (size_t i = 0; i < fa_round_up(count, GROUP); i++) {
        bool is_whole = i < count && bytes == sizeof(fa_vector);
        to[i] = is_whole ? fa_vector_load(FA_F64, from + i * stride) : fa_vector_splat(infinity);
    }
    for (size_t i = 0; bytes < sizeof(fa_vector) && i < count; i++) {
        memcpy(&to[i], from + i * stride, bytes);
    }
}

/* Sorts the next two groups from row `first`, or the last one, into their places in the room. */
FA_SIMD void begin_run(const fa_order_args *args, fa_dtype type, size_t first, size_t column, size_t bytes)
{
    fa_vector *to = (fa_vector *)args->room + first;
    const char *from = fa_input_at(type, args->values, first * args->stride + column);
    size_t stride = args->stride * fa_element_size(type);
    size_t count = fa_min(2 * GROUP, args->rows - first);
    if (count % GROUP != 0 || bytes < sizeof(fa_vector)) {
        pad_groups(type, from, stride, count, bytes, to);
        from = (const char *)to;
        stride = sizeof(fa_vector);
    }
    if (count > GROUP) {
        sort_groups(type, 2, from, stride, to);
    } else {
        sort_groups(type, 1, from, stride, to);
    }
}

/* Runs are merged as the bits of a counter carry, each as soon as it is whole and still in the first cache.
 */
FA_SIMD void sort_columns(const fa_order_args *args, fa_dtype type, size_t column, size_t bytes)
{
    size_t groups = fa_divide_up(args->rows, GROUP);
    for (size_t group = 0; group < groups; group += 2) {
        begin_run(args, type, group * GROUP, column, bytes);
        size_t end = fa_min(group + 2, groups);
        for (size_t half = 2; half <= group && ((group & half) || end == groups); half *= 2) {
            size_t start = group & ~(2 * half - 1);
            if (group & half) {
                merge_runs(type, (fa_vector *)args->room + start * GROUP, half, end - start);
            }
        }
    }
}

/* FA_LANES of the sorted columns, from lane `lane` on, as f64. */
FA_SIMD fa_vector sorted_row(const fa_order_args *args, fa_dtype type, size_t row, size_t lane)
{
    return fa_vector_load(type, fa_input_at(type, (const fa_vector *)args->room + row, lane));
}

FA_SIMD fa_vector sum_middle(const fa_order_args *args, fa_dtype type, size_t lane)
{
    fa_vector total = fa_vector_splat(0);
    for (size_t row = args->dropped; row < args->rows - args->dropped; row++) {
        total = fa_vector_add(total, sorted_row(args, type, row, lane));
    }
    return total;
}

FA_SIMD fa_vector difference(fa_vector a, fa_vector b)
{
    return fa_vector_multiply_add(fa_vector_splat(-1), b, a);
}

/* The nearest values are a window of `kept` rows, which starts at a different row in each lane. It slides on
 * for as long as the row that it would gain is nearer than the row that it would lose. */
FA_SIMD fa_vector sum_nearest(const fa_order_args *args, fa_dtype type, size_t lane)
{
    size_t kept = args->rows - 2 * args->dropped;
    fa_vector zero = fa_vector_splat(0);
    fa_vector half = fa_vector_splat(0.5);
    fa_vector median =
        fa_vector_add(fa_vector_multiply(half, sorted_row(args, type, (args->rows - 1) / 2, lane)),
                      fa_vector_multiply(half, sorted_row(args, type, args->rows / 2, lane)));
    fa_vector total = zero;
    for (size_t row = 0; row < args->rows; row++) {
        fa_vector value = sorted_row(args, type, row, lane);
        fa_vector term = value;
        if (row + kept < args->rows) {
            fa_vector gained = sorted_row(args, type, row + kept, lane);
            term = choose_if_above(difference(median, value), difference(gained, median), zero, term);
        }
        if (row >= kept) {
            fa_vector lost = sorted_row(args, type, row - kept, lane);
            term = choose_if_above(difference(median, lost), difference(value, median), term, zero);
        }
        total = fa_vector_add(total, term);
    }
    return total;
}

FA_SIMD void order_columns(const fa_launch *launch, fa_dtype type, fa_dtype sum)
{
    const fa_order_args args = *launch->order; /* a copy, which no store can alias */
    size_t lanes = sizeof(fa_vector) / fa_element_size(type);
    for (size_t column = 0; column < args.columns; column += lanes) {
        size_t count = fa_min(lanes, args.columns - column);
        sort_columns(&args, type, column, count * fa_element_size(type));
        for (size_t lane = 0; lane < count; lane += FA_LANES) {
            fa_vector total = args.nearest ? sum_nearest(&args, type, lane) : sum_middle(&args, type, lane);
            double *to = fa_output_at(sum, args.sum, column + lane);
            if (lane + FA_LANES <= count) {
                fa_prefetch(to, 8 * FA_CACHE_LINE, 1);
                fa_vector_store(sum, to, total);
            } else {
                double last[FA_LANES];
                fa_vector_store(sum, last, total);
                memcpy(to, last, (count - lane) * sizeof *to);
            }
        }
    }
}

FA_REGISTER_SIMD_2(fa_order, FA_OP_ORDER, FA_ORDER_PARAMS, FA_ORDER_FLOATS, order_columns);

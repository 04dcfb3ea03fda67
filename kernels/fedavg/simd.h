/* FedAvg over the operations of kernels/simd/vector.h. Include it after an instruction set's header.
 *
 * Folding is bound by memory, so the aim is to touch the sum as little as possible: a tile of it stays in
 * registers while every update of the batch is added, and each stream is prefetched well ahead. */
#pragma once

#include "kernels/cpu.h"
#include "kernels/fedavg/fedavg.h"
#include "kernels/simd/vector.h"

enum {
    FOLD_TILE = 32,      /* elements */
    FOLD_HALF_TILE = 16, /* the smallest block */
    STREAM_FROM = 4096,  /* elements: a smaller piece is better left in the cache */
    VALUES_AHEAD = 512,  /* bytes */
    SUM_AHEAD = 1024,    /* bytes */
    ROWS_AHEAD = 8,
};

/* A fold's types and manner, which are constants wherever these functions are inlined. */
typedef struct {
    fa_dtype wire, sum;
    bool stream;         /* a fresh f64 sum is written without first being fetched */
    bool to_first_level; /* of the cache, when prefetching */
} fold_kind;

FA_SIMD void prefetch_tile(const void *address, size_t ahead, size_t bytes, fold_kind kind)
{
    if (!kind.to_first_level) {
        fa_prefetch(address, ahead, bytes);
        return;
    }
#pragma GCC unroll 4
    for (size_t line = 0; line < bytes; line += FA_CACHE_LINE) {
        __builtin_prefetch((const char *)address + ahead + line, 0, 3);
    }
}

/* Folds `count` elements, which is whole vectors and at most a tile, from element `at`. */
FA_SIMD void fold_tile(const fa_fold_args *args, const double *weights, size_t at, size_t count,
                       fold_kind kind)
{
    void *output = fa_output_at(kind.sum, args->sum, at);
    if (!kind.stream) {
        prefetch_tile(output, SUM_AHEAD, count * fa_element_size(kind.sum), kind);
    }
    fa_vector totals[FOLD_TILE / FA_LANES];
#pragma GCC unroll 8
    for (size_t v = 0; v < count / FA_LANES; v++) {
        const void *total = fa_input_at(kind.sum, output, v * FA_LANES);
        totals[v] = args->overwrite ? fa_vector_splat(FA_EMPTY_SUM) : fa_vector_load(kind.sum, total);
    }
    for (size_t k = 0; k < args->batch; k++) {
        const void *values = fa_input_at(kind.wire, args->values[k], at);
        prefetch_tile(values, VALUES_AHEAD, fa_elements_size(kind.wire, count), kind);
        fa_vector weight = fa_vector_splat(weights[k]);
#pragma GCC unroll 8
        for (size_t v = 0; v < count / FA_LANES; v++) {
            fa_vector value = fa_vector_load(kind.wire, fa_input_at(kind.wire, values, v * FA_LANES));
            totals[v] = fa_vector_multiply_add(weight, value, totals[v]);
        }
    }
#pragma GCC unroll 8
    for (size_t v = 0; v < count / FA_LANES; v++) {
        void *total = fa_output_at(kind.sum, output, v * FA_LANES);
        if (kind.stream) {
            fa_vector_stream(total, totals[v]);
        } else {
            fa_vector_store(kind.sum, total, totals[v]);
        }
    }
}

/* Fused like the vectors, so that an element's bits do not depend on where a piece begins or ends. */
FA_SIMD void fold_singly(const fa_fold_args *args, const double *weights, size_t at, size_t end,
                         fold_kind kind)
{
    for (; at < end; at++) {
        double total = args->overwrite ? FA_EMPTY_SUM : fa_element_load(kind.sum, args->sum, at);
        for (size_t k = 0; k < args->batch; k++) {
            total = fma(weights[k], fa_element_load(kind.wire, args->values[k], at), total);
        }
        fa_element_store(kind.sum, args->sum, at, total);
    }
}

FA_SIMD void fold_range(const fa_fold_args *args, const double *weights, size_t at, size_t end,
                        fold_kind kind)
{
    /* Memory answers best when each stream is asked for one cache line at a time. */
    bool fits_line = fa_elements_size(kind.wire, FOLD_TILE) <= FA_CACHE_LINE;
    for (; fits_line && at + FOLD_TILE <= end; at += FOLD_TILE) {
        fold_tile(args, weights, at, FOLD_TILE, kind);
    }
    for (; at + FOLD_HALF_TILE <= end; at += FOLD_HALF_TILE) {
        fold_tile(args, weights, at, FOLD_HALF_TILE, kind);
    }
    fold_singly(args, weights, at, end, kind);
}

FA_SIMD void fold_piece(const fa_fold_args *args, size_t at, fold_kind kind)
{
    if (fa_cpu_prefers_first_level()) {
        fold_range(args, args->weights, at, args->count, (fold_kind){kind.wire, kind.sum, kind.stream, true});
    } else {
        fold_range(args, args->weights, at, args->count, kind);
    }
}

FA_SIMD bool is_worth_streaming(const fa_fold_args *args, fa_dtype sum)
{
    return sum == FA_F64 && args->overwrite && !args->is_read_soon && args->count >= STREAM_FROM;
}

FA_SIMD void fold_dense(const fa_launch *launch, fa_dtype wire, fa_dtype sum)
{
    const fa_fold_args *args = &launch->fold;
    if (is_worth_streaming(args, sum)) {
        size_t unaligned = -(uintptr_t)args->sum % FA_CACHE_LINE / sizeof(double);
        fold_singly(args, args->weights, 0, unaligned, (fold_kind){wire, sum});
        fold_piece(args, unaligned, (fold_kind){wire, sum, .stream = true});
        fa_vector_end_stream();
    } else {
        fold_piece(args, 0, (fold_kind){wire, sum});
    }
}

/* A block is a dense fold of its steps, with its scale taken into the weight. */
FA_SIMD void fold_each_block(const fa_fold_args *args, fold_kind kind)
{
    for (size_t block = 0, at = 0; at < args->count; block++, at += args->block) {
        double weights[FA_MAX_BATCH];
        for (size_t k = 0; k < args->batch; k++) {
            weights[k] = args->weights[k] * fa_element_load(FA_F32, args->keys[k], block);
        }
        fold_range(args, weights, at, fa_min(at + args->block, args->count), kind);
    }
}

/* A tile cannot start in the middle of a block, so only a sum that begins on a line is streamed. */
FA_SIMD void fold_blocks(const fa_launch *launch, fa_dtype wire, fa_dtype sum)
{
    const fa_fold_args *args = &launch->fold;
    if (is_worth_streaming(args, sum) && (uintptr_t)args->sum % FA_CACHE_LINE == 0) {
        fold_each_block(args, (fold_kind){wire, sum, .stream = true});
        fa_vector_end_stream();
    } else {
        fold_each_block(args, (fold_kind){wire, sum});
    }
}

/* Not fold_range, whose prefetching would fetch the rows that follow, which were not sent. */
FA_SIMD void fold_row(void *output, const void *values, size_t width, double weight, fa_dtype wire,
                      fa_dtype sum)
{
    size_t at = 0;
    for (; at + FA_LANES <= width; at += FA_LANES) {
        void *total = fa_output_at(sum, output, at);
        fa_vector value = fa_vector_load(wire, fa_input_at(wire, values, at));
        fa_vector_store(sum, total,
                        fa_vector_multiply_add(fa_vector_splat(weight), value, fa_vector_load(sum, total)));
    }
    for (; at < width; at++) {
        fa_element_store(sum, output, at,
                         fma(weight, fa_element_load(wire, values, at), fa_element_load(sum, output, at)));
    }
}

FA_SIMD void *row_of_entry(const fa_fold_args *args, size_t entry, fa_dtype index, fa_dtype sum)
{
    return fa_output_at(sum, args->sum, (size_t)fa_index_load(index, args->keys[0], entry) * args->stride);
}

FA_SIMD void fold_rows(const fa_fold_args *args, fa_dtype wire, fa_dtype index, fa_dtype sum)
{
    size_t prefetched = fa_min(args->width * fa_element_size(sum), SUM_AHEAD);
    for (size_t entry = 0; entry < args->count; entry++) {
        if (entry + ROWS_AHEAD < args->count) {
            fa_prefetch(row_of_entry(args, entry + ROWS_AHEAD, index, sum), 0, prefetched);
        }
        fold_row(row_of_entry(args, entry, index, sum),
                 fa_input_at(wire, args->values[0], entry * args->width), args->width, args->weights[0], wire,
                 sum);
    }
}

FA_SIMD void rows_into_f64(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    fold_rows(&launch->fold, wire, index, FA_F64);
}

FA_SIMD void rows_into_f32(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    fold_rows(&launch->fold, wire, index, FA_F32);
}

FA_REGISTER_SIMD_2(fa_dense, FA_OP_FEDAVG, FA_DENSE_FOLD, FA_FLOATS_AND_SUMS, fold_dense);
FA_REGISTER_SIMD_2(fa_blocks, FA_OP_FEDAVG, FA_BLOCKS_FOLD, FA_STEPS_AND_SUMS, fold_blocks);
FA_REGISTER_SIMD_2(fa_rows_f64, FA_OP_FEDAVG, FA_ROWS_INTO_F64, FA_FLOATS_AND_INDICES, rows_into_f64);
FA_REGISTER_SIMD_2(fa_rows_f32, FA_OP_FEDAVG, FA_ROWS_INTO_F32, FA_FLOATS_AND_INDICES, rows_into_f32);

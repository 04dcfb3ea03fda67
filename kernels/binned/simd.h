/* FedAvg into binned sums, over the operations of lanes.h. Include it after an instruction set's header.
 *
 * A tile takes two passes over the batch, both in the first-level cache. One makes the terms and finds each
 * element's largest, which settles its level. The other slices them. That makes it bound by arithmetic, so
 * what is seldom needed is branched around: raising a level, and the signs of zeros. Tiles of ordinary f32
 * values take the short cut of two_bins.h instead. */
#pragma once

#include "kernels/binned/fold.h"
#include "kernels/binned/lanes.h"
#include "kernels/binned/two_bins.h"

enum {
    BINNED_TILE = 16, /* elements: the smallest block */
    BINNED_VECTORS = BINNED_TILE / FA_LANES,
    BINNED_STREAM_FROM = 2048,  /* elements: a smaller piece is better left in the cache */
    BINNED_VALUES_AHEAD = 1024, /* bytes */
    BINNED_SUM_AHEAD = 3072,    /* bytes */
    BINNED_ROWS_AHEAD = 4,
};

/* Slices are added up as the bits of rounded terms, whose rounders only disturb bit 51 and above. Starting
 * from this bias keeps a negative total from borrowing there. */
#define SLICES_BIAS (UINT64_C(1) << 50)

/* What a batch sends for one vector of elements. */
typedef struct {
    fa_reals terms[FA_MAX_BATCH];
} binned_terms;

FA_SIMD fa_reals load_reals(fa_dtype wire, const void *values)
{
    fa_lanes lanes = {0};
    if (wire == FA_F64 || wire == FA_F32 || wire == FA_F16 || wire == FA_BF16 || fa_is_step(wire)) {
        lanes.vector = fa_vector_load(wire, values);
    } else {
#pragma GCC unroll 8
        for (size_t i = 0; i < FA_LANES; i++) {
            lanes.reals[i] = fa_element_load(wire, values, i);
        }
    }
    return lanes.reals;
}

FA_SIMD fa_words unbias(fa_words total)
{
    return (total & (2 * SLICES_BIAS - 1)) - SLICES_BIAS;
}

/* Three plain counts. */
FA_SIMD fa_bins slice_terms(const binned_terms *sent, size_t batch, fa_words level)
{
    fa_reals high = (fa_reals)(level + FA_BINNED_ROUNDER);
    fa_reals middle = (fa_reals)(level + (FA_BINNED_ROUNDER - FA_BINNED_STEP));
    /* At level 0 the exponent borrows from the sign, so the least rounder is the larger. */
    fa_reals low = fa_reals_max((fa_reals)(level + (FA_BINNED_ROUNDER - 2 * FA_BINNED_STEP)),
                                fa_reals_splat(FA_BINNED_LEAST_ROUNDER));
    fa_reals both = high + middle; /* exact, so one subtraction takes out a slice and adds the next rounder */
    fa_words bias = (fa_words){0} + SLICES_BIAS;
    fa_bins totals = {bias, bias, bias};
#pragma GCC unroll 8
    for (size_t k = 0; k < batch; k++) {
        fa_reals term = sent->terms[k];
        fa_reals rounded = term + high;
        totals.high += (fa_words)rounded;
        fa_reals taken = rounded - both;
        rounded = term - taken;
        totals.middle += (fa_words)rounded;
        totals.low += (fa_words)(term - (rounded + taken) + low);
    }
    return (fa_bins){unbias(totals.high), unbias(totals.middle), unbias(totals.low)};
}

/* FA_BINNED_TOUCHED, but for the lanes that were sent nothing but -0. */
FA_SIMD fa_words find_touched(const binned_terms *sent, size_t batch, fa_reals largest)
{
    fa_words zero = {0};
    fa_words untouched = fa_words_if_equal((fa_words)largest, 0, zero + FA_BINNED_TOUCHED, zero);
    if (__builtin_expect(fa_words_any(untouched), false)) {
        for (size_t k = 0; k < batch; k++) {
            untouched &= (fa_words)sent->terms[k];
        }
    }
    return untouched ^ FA_BINNED_TOUCHED;
}

FA_SIMD fa_words level_for(fa_reals largest, fa_words at_least)
{
    fa_reals size = fa_reals_max(largest, (fa_reals)(at_least + FA_BINNED_THRESHOLD));
    return ((fa_words)size - FA_BINNED_THRESHOLD) & FA_BINNED_LEVEL;
}

FA_SIMD void deposit(fa_binned_run run, size_t at, const binned_terms *sent, fa_reals largest, bool stream)
{
    fa_bins sum = run.overwrite ? (fa_bins){0} : fa_bins_load(run.sums + at);
    fa_words level = level_for(largest, sum.low & FA_BINNED_LEVEL);
    if (run.overwrite) {
        sum.low = level;
    } else if (__builtin_expect(fa_words_any(level ^ (sum.low & FA_BINNED_LEVEL)), false)) {
        sum = fa_bins_raise(sum, level);
    }
    fa_bins slices = slice_terms(sent, run.batch, level);
    fa_words tag = (sum.low & ~FA_BINNED_COUNT) | find_touched(sent, run.batch, largest);
    sum = (fa_bins){sum.high + slices.high, sum.middle + slices.middle,
                    ((sum.low + slices.low) & FA_BINNED_COUNT) | tag};
    fa_bins_store(run.sums + at, sum, stream);
}

/* Folds `vectors` of elements, at most a tile, from element `at`. */
FA_SIMD void fold_vectors(fa_binned_run run, size_t at, size_t vectors, fa_dtype wire, bool stream)
{
    binned_terms sent[BINNED_VECTORS];
    fa_reals largest[BINNED_VECTORS];
#pragma GCC unroll 4
    for (size_t v = 0; v < vectors; v++) {
        largest[v] = (fa_reals){0};
    }
    for (size_t k = 0; k < run.batch; k++) {
        const void *values = fa_input_at(wire, run.values[k], at);
        fa_prefetch(values, BINNED_VALUES_AHEAD, fa_elements_size(wire, vectors * FA_LANES));
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++) {
            fa_reals term = run.weights[k] * load_reals(wire, fa_input_at(wire, values, v * FA_LANES));
            sent[v].terms[k] = term;
            largest[v] = fa_reals_max(largest[v], (fa_reals)((fa_words)term & INT64_MAX));
        }
    }
#pragma GCC unroll 4
    for (size_t v = 0; v < vectors; v++) {
        deposit(run, at + v * FA_LANES, &sent[v], largest[v], stream);
    }
}

FA_SIMD void fold_run(fa_binned_run run, size_t at, size_t end, fa_dtype wire, bool stream)
{
    _Static_assert(BINNED_TILE == TWO_BIN_VECTORS * FA_LANES, "both ways fold one tile");
    two_bin_range range = wire == FA_F32 ? find_two_bin_range(run.weights, run.batch) : NO_TWO_BIN_RANGE;
    for (; at + BINNED_TILE <= end; at += BINNED_TILE) {
        if (!stream) {
            fa_prefetch(run.sums + at, BINNED_SUM_AHEAD, BINNED_TILE * sizeof(fa_binned));
        }
        if (range.least <= range.most && fits_two_bins(run, at, BINNED_TILE, range)) {
            fold_two_bins(run, at, BINNED_VALUES_AHEAD, stream);
        } else {
            fold_vectors(run, at, BINNED_VECTORS, wire, stream);
        }
    }
    fa_binned_fold_singly(run, at, end, wire);
}

/* Fresh sums are written without first being fetched. The server's pieces all begin on a line. */
FA_SIMD bool streams(const fa_fold_args *args)
{
    return args->overwrite && !args->is_read_soon && args->count >= BINNED_STREAM_FROM &&
           (uintptr_t)args->sum % FA_CACHE_LINE == 0;
}

FA_SIMD void binned_dense(const fa_launch *launch, fa_dtype wire)
{
    const fa_fold_args *args = &launch->fold;
    bool stream = streams(args);
    fold_run(fa_binned_run_of(args, args->weights), 0, args->count, wire, stream);
    if (stream) {
        fa_vector_end_stream();
    }
}

FA_SIMD void binned_blocks(const fa_launch *launch, fa_dtype wire)
{
    const fa_fold_args *args = &launch->fold;
    bool stream = streams(args);
    for (size_t block = 0, at = 0; at < args->count; block++, at += args->block) {
        double weights[FA_MAX_BATCH];
        fa_binned_weigh_block(args, block, weights);
        fold_run(fa_binned_run_of(args, weights), at, fa_min(at + args->block, args->count), wire, stream);
    }
    if (stream) {
        fa_vector_end_stream();
    }
}

/* Not fold_run, whose prefetching would fetch the rows that follow, which were not sent. */
FA_SIMD void binned_rows(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    const fa_fold_args args = launch->fold;
    for (size_t entry = 0; entry < args.count; entry++) {
        const fa_binned *later =
            fa_binned_row(&args, fa_min(entry + BINNED_ROWS_AHEAD, args.count - 1), index);
        const void *values = fa_input_at(wire, args.values[0], entry * args.width);
        fa_binned_run row = {&values, args.weights, 1, fa_binned_row(&args, entry, index)};
        size_t at = 0;
        for (; at + FA_LANES <= args.width; at += FA_LANES) {
            fa_prefetch(later + at, 0, FA_LANES * sizeof(fa_binned));
            fold_vectors(row, at, 1, wire, false);
        }
        fa_prefetch(later + at, 0, (args.width - at) * sizeof(fa_binned));
        fa_binned_fold_singly(row, at, args.width, wire);
    }
}

FA_REGISTER_SIMD_1(fa_binned_dense, FA_OP_FEDAVG, FA_DENSE_INTO_BINNED, FA_FLOATS_AND_SMALL_INTEGERS,
                   binned_dense);
FA_REGISTER_SIMD_1(fa_binned_blocks, FA_OP_FEDAVG, FA_BLOCKS_INTO_BINNED, FA_STEPS, binned_blocks);
FA_REGISTER_SIMD_2(fa_binned_rows, FA_OP_FEDAVG, FA_ROWS_INTO_BINNED, FA_FLOATS_AND_INDICES, binned_rows);

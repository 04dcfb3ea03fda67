/* FedAvg in plain C, an element at a time. */
#include "kernels/element.h"
#include "kernels/exact.h"
#include "kernels/fedavg/fedavg.h"

FA_INLINE void fold_dense(const fa_launch *launch, fa_dtype wire, fa_dtype sum)
{
    const fa_fold_args *args = &launch->fold;
    for (size_t i = 0; i < args->count; i++) {
        double total = args->overwrite ? FA_EMPTY_SUM : fa_element_load(sum, args->sum, i);
        for (size_t k = 0; k < args->batch; k++) {
            total += args->weights[k] * fa_element_load(wire, args->values[k], i);
        }
        fa_element_store(sum, args->sum, i, total);
    }
}

FA_INLINE void fold_exact(const fa_launch *launch, fa_dtype wire, fa_dtype sum)
{
    const fa_fold_args *args = &launch->fold;
    for (size_t k = 0; k < args->batch; k++) {
        const uint64_t *values = args->values[k];
        fa_exact weight = fa_exact_of_weight(args->weights[k]);
        fa_exact negated = fa_exact_negate(weight);
        for (size_t i = 0; i < args->count; i++) {
            bool negative = wire == FA_I64 && (int64_t)values[i] < 0;
            fa_exact term =
                negative ? fa_exact_times(negated, -values[i]) : fa_exact_times(weight, values[i]);
            fa_exact *total = fa_output_at(sum, args->sum, i);
            *total = args->overwrite && k == 0 ? term : fa_exact_add(*total, term);
        }
    }
}

FA_INLINE void fold_blocks(const fa_launch *launch, fa_dtype wire, fa_dtype sum)
{
    const fa_fold_args *args = &launch->fold;
    for (size_t i = 0; i < args->count; i++) {
        size_t block = i / args->block;
        double total = args->overwrite ? FA_EMPTY_SUM : fa_element_load(sum, args->sum, i);
        for (size_t k = 0; k < args->batch; k++) {
            double weight = args->weights[k] * fa_element_load(FA_F32, args->keys[k], block);
            total += weight * fa_element_load(wire, args->values[k], i);
        }
        fa_element_store(sum, args->sum, i, total);
    }
}

/* Flat indices are rows of one value. */
FA_INLINE void fold_indexed(const fa_fold_args *args, size_t width, size_t stride, fa_dtype wire,
                            fa_dtype index, fa_dtype sum)
{
    for (size_t entry = 0; entry < args->count; entry++) {
        size_t start = (size_t)fa_index_load(index, args->keys[0], entry) * stride;
        for (size_t i = 0; i < width; i++) {
            double term = args->weights[0] * fa_element_load(wire, args->values[0], entry * width + i);
            fa_element_store(sum, args->sum, start + i, fa_element_load(sum, args->sum, start + i) + term);
        }
    }
}

FA_INLINE void sparse_into_f64(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    fold_indexed(&launch->fold, 1, 1, wire, index, FA_F64);
}

FA_INLINE void sparse_into_f32(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    fold_indexed(&launch->fold, 1, 1, wire, index, FA_F32);
}

FA_INLINE void rows_into_f64(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    fold_indexed(&launch->fold, launch->fold.width, launch->fold.stride, wire, index, FA_F64);
}

FA_INLINE void rows_into_f32(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    fold_indexed(&launch->fold, launch->fold.width, launch->fold.stride, wire, index, FA_F32);
}

FA_REGISTER_2(fa_dense_reference, FA_OP_FEDAVG, FA_DENSE_FOLD, FA_FLOATS_AND_SUMS, REFERENCE, ANY,
              fa_create_plain, fold_dense);
FA_REGISTER_2(fa_integer_reference, FA_OP_FEDAVG, FA_DENSE_FOLD, FA_SMALL_INTEGERS_AND_SUM, REFERENCE, ANY,
              fa_create_plain, fold_dense);
FA_REGISTER_2(fa_exact_reference, FA_OP_FEDAVG, FA_DENSE_FOLD, FA_WIDE_INTEGERS_AND_SUM, REFERENCE, ANY,
              fa_create_plain, fold_exact);
FA_REGISTER_2(fa_blocks_reference, FA_OP_FEDAVG, FA_BLOCKS_FOLD, FA_STEPS_AND_SUMS, REFERENCE, ANY,
              fa_create_plain, fold_blocks);
FA_REGISTER_2(fa_sparse_f64_reference, FA_OP_FEDAVG, FA_SPARSE_INTO_F64, FA_FLOATS_AND_INDICES, REFERENCE,
              ANY, fa_create_plain, sparse_into_f64);
FA_REGISTER_2(fa_sparse_f32_reference, FA_OP_FEDAVG, FA_SPARSE_INTO_F32, FA_FLOATS_AND_INDICES, REFERENCE,
              ANY, fa_create_plain, sparse_into_f32);
FA_REGISTER_2(fa_rows_f64_reference, FA_OP_FEDAVG, FA_ROWS_INTO_F64, FA_FLOATS_AND_INDICES, REFERENCE, ANY,
              fa_create_plain, rows_into_f64);
FA_REGISTER_2(fa_rows_f32_reference, FA_OP_FEDAVG, FA_ROWS_INTO_F32, FA_FLOATS_AND_INDICES, REFERENCE, ANY,
              fa_create_plain, rows_into_f32);

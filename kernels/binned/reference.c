/* FedAvg into binned sums in plain C, an element at a time. */
#include "kernels/binned/fold.h"

FA_INLINE void fold_dense(const fa_launch *launch, fa_dtype wire)
{
    const fa_fold_args *args = &launch->fold;
    fa_binned_fold_singly(fa_binned_run_of(args, args->weights), 0, args->count, wire);
}

FA_INLINE void fold_blocks(const fa_launch *launch, fa_dtype wire)
{
    const fa_fold_args *args = &launch->fold;
    for (size_t at = 0; at < args->count; at += args->block) {
        double weights[FA_MAX_BATCH];
        fa_binned_weigh_block(args, at / args->block, weights);
        fa_binned_fold_singly(fa_binned_run_of(args, weights), at, fa_min(at + args->block, args->count),
                              wire);
    }
}

FA_INLINE void fold_sparse(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    const fa_fold_args *args = &launch->fold;
    for (size_t entry = 0; entry < args->count; entry++) {
        fa_binned_add((fa_binned *)args->sum + fa_index_load(index, args->keys[0], entry),
                      args->weights[0] * fa_element_load(wire, args->values[0], entry));
    }
}

FA_INLINE void fold_rows(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    const fa_fold_args *args = &launch->fold;
    for (size_t entry = 0; entry < args->count; entry++) {
        const void *values = fa_input_at(wire, args->values[0], entry * args->width);
        fa_binned_run row = {&values, args->weights, 1, fa_binned_row(args, entry, index)};
        fa_binned_fold_singly(row, 0, args->width, wire);
    }
}

FA_REGISTER_1(fa_binned_dense_reference, FA_OP_FEDAVG, FA_DENSE_INTO_BINNED, FA_FLOATS_AND_SMALL_INTEGERS,
              REFERENCE, ANY, fa_create_plain, fold_dense);
FA_REGISTER_1(fa_binned_blocks_reference, FA_OP_FEDAVG, FA_BLOCKS_INTO_BINNED, FA_STEPS, REFERENCE, ANY,
              fa_create_plain, fold_blocks);
FA_REGISTER_2(fa_binned_sparse_reference, FA_OP_FEDAVG, FA_SPARSE_INTO_BINNED, FA_FLOATS_AND_INDICES,
              REFERENCE, ANY, fa_create_plain, fold_sparse);
FA_REGISTER_2(fa_binned_rows_reference, FA_OP_FEDAVG, FA_ROWS_INTO_BINNED, FA_FLOATS_AND_INDICES, REFERENCE,
              ANY, fa_create_plain, fold_rows);

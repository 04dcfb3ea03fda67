/* FedAvg: adds weighted updates to a tensor's sum. Any thread may launch it, on arrays that the caller
 * owns. */
#pragma once

#include "kernels/op.h"

/* The most workspace that a kernel for dense floats asks for. Other kernels have none. */
enum {
    FA_FOLD_WORKSPACE = 16 * 1024
};

/* Where a fresh sum starts. Adding to -0 changes nothing, whereas +0 would turn a -0 that was sent into +0.
 */
#define FA_EMPTY_SUM (-0.0)

/* clang-format off */
#define FA_DENSE_FOLD(wire, sum) \
    {FA_DENSE, {{"values", FA_INPUT, wire}, {"sum", FA_OUTPUT, sum}}}
#define FA_BLOCKS_FOLD(wire, sum) \
    {FA_BLOCKS, {{"values", FA_INPUT, wire}, {"scales", FA_INPUT, FA_F32}, {"sum", FA_OUTPUT, sum}}}
#define FA_INDEXED_FOLD(layout, wire, index, sum) \
    {layout, {{"values", FA_INPUT, wire}, {"indices", FA_INPUT, index}, {"sum", FA_OUTPUT, sum}}}
/* clang-format on */

#define FA_SPARSE_INTO_F64(wire, index) FA_INDEXED_FOLD(FA_SPARSE, wire, index, FA_F64)
#define FA_SPARSE_INTO_F32(wire, index) FA_INDEXED_FOLD(FA_SPARSE, wire, index, FA_F32)
#define FA_ROWS_INTO_F64(wire, index) FA_INDEXED_FOLD(FA_ROWS, wire, index, FA_F64)
#define FA_ROWS_INTO_F32(wire, index) FA_INDEXED_FOLD(FA_ROWS, wire, index, FA_F32)

bool fa_fedavg_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);
/* Says whether a tensor of an update, or of a partial sum, needs a kernel at all. */
fa_known_value fa_fedavg_infer_value(const fa_operands *operands, const fa_abstract *abstract);

bool fa_fedavg_make_sample(fa_sample *sample, fa_error *err);
void fa_fedavg_evaluate_reference(fa_sample *sample);
void fa_fedavg_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);

#include "kernels/merge/scalar.h"

FA_INLINE void merge(const fa_launch *launch, fa_dtype dtype)
{
    fa_merge_from(launch->merge, 0, dtype);
}

FA_REGISTER_1(fa_merge_reference, FA_OP_MERGE, FA_MERGE_PARAMS, FA_EVERY_SUM, REFERENCE, ANY, fa_create_plain,
              merge);

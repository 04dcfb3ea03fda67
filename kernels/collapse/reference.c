#include "kernels/collapse/scalar.h"

FA_INLINE void collapse(const fa_launch *launch, fa_dtype binned)
{
    (void)binned;
    fa_collapse_from(launch->collapse, 0);
}

FA_REGISTER_1(fa_collapse_reference, FA_OP_COLLAPSE, FA_COLLAPSE_PARAMS, FA_BINNED_ALONE, REFERENCE, ANY,
              fa_create_plain, collapse);

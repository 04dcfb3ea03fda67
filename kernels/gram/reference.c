#include "kernels/gram/gram.h"
#include "kernels/register.h"

FA_INLINE void multiply_rows(const fa_launch *launch, fa_dtype type)
{
    (void)type;
    const fa_gram_args *args = launch->gram;
    for (size_t i = 0; i < args->rows; i++) {
        for (size_t j = 0; j <= i; j++) {
            double product = 0;
            for (size_t column = 0; column < args->columns; column++) {
                product += args->values[i * args->stride + column] * args->values[j * args->stride + column];
            }
            args->products[i * args->rows + j] += product;
        }
    }
}

FA_REGISTER_1(fa_gram_reference, FA_OP_GRAM, FA_GRAM_PARAMS, FA_GRAM_TYPES, REFERENCE, ANY, fa_create_plain,
              multiply_rows);

fedagg_library(fa_model fa_base fa_kernels)

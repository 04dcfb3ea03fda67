fedagg_library(fa_round fa_model fa_secure)

fedagg_library(fa_store fa_round)

fedagg_library(fa_cluster fa_api)

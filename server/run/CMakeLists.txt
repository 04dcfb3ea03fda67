fedagg_library(fa_run fa_aggregate)

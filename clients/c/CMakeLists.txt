fedagg_library(fa_client fa_core fa_rpc fa_secure)

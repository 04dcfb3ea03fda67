fedagg_library(fa_ingest fa_store fa_secure)

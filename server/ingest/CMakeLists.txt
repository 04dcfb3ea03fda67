fedagg_library(fa_ingest fa_store)

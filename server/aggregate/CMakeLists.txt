fedagg_library(fa_aggregate fa_ingest fa_secure PkgConfig::OPENSSL)

fedagg_library(fa_aggregate fa_ingest PkgConfig::OPENSSL)

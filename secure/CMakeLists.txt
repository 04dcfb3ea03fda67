fedagg_library(fa_secure fa_core PkgConfig::OPENSSL)

fedagg_library(fa_fuzz_support fa_server PkgConfig::ZIP)

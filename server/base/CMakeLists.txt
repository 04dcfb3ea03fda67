fedagg_library(fa_base fa_core fa_rpc PkgConfig::YAML)

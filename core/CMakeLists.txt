fedagg_library(fa_core PkgConfig::JANSSON PkgConfig::XXHASH PkgConfig::ZIP Threads::Threads m)

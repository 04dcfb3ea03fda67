fedagg_library(fa_core PkgConfig::JANSSON PkgConfig::XXHASH Threads::Threads m)

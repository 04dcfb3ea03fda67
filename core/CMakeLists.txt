fedagg_library(fa_core PkgConfig::JANSSON PkgConfig::OPENSSL PkgConfig::XXHASH PkgConfig::ZIP PkgConfig::ZLIB Threads::Threads m)

fedagg_library(fa_server fa_core fa_kernels fa_rpc PkgConfig::OPENSSL)
include(http/page.cmake)

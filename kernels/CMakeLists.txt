fedagg_library(fa_kernels fa_core PkgConfig::OPENBLAS PkgConfig::OPENSSL)

fedagg_library(fa_server fa_core fa_kernels fa_rpc fa_client PkgConfig::OPENSSL PkgConfig::EVENT_OPENSSL PkgConfig::YAML)
include(api/http/page.cmake)

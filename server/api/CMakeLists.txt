fedagg_library(fa_api fa_run PkgConfig::OPENSSL PkgConfig::EVENT_OPENSSL)
include(http/page.cmake)

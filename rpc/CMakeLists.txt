fedagg_library(fa_rpc fa_core fa_proto PkgConfig::EVENT PkgConfig::NGHTTP2)

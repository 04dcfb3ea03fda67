fedagg_library(fa_rpc fa_core fa_proto PkgConfig::EVENT PkgConfig::NGHTTP2 PkgConfig::OPENSSL)

# reflection.c embeds the descriptor sets, which the compiler does not report as dependencies.
file(GLOB_RECURSE protos ${PROJECT_SOURCE_DIR}/proto/*.proto)
set_source_files_properties(reflection.c PROPERTIES
  COMPILE_DEFINITIONS FA_DESCRIPTOR_DIR="${PROJECT_BINARY_DIR}/proto"
  OBJECT_DEPENDS "${protos}")

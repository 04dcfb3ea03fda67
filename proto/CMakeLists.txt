# Generates C for every .proto file here, and for each a descriptor set, NAME.desc, which reflection serves.
file(GLOB_RECURSE protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.proto)
file(GLOB_RECURSE proto_paths *.proto)

foreach(proto ${protos})
  string(REGEX REPLACE "\\.proto$" "" stem ${CMAKE_CURRENT_BINARY_DIR}/${proto})
  get_filename_component(folder ${stem} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${stem}.pb-c.c ${stem}.pb-c.h ${stem}.desc
    COMMAND ${PROTOC} -I ${CMAKE_CURRENT_SOURCE_DIR} --c_out=${CMAKE_CURRENT_BINARY_DIR}
            --descriptor_set_out=${stem}.desc ${proto}
    DEPENDS ${proto_paths})
  list(APPEND generated ${stem}.pb-c.c)
endforeach()

add_library(fa_proto STATIC ${generated})
target_include_directories(fa_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fa_proto PUBLIC PkgConfig::PROTOBUF_C)

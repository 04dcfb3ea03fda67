# FOLDER/test_NAME.c is a cmocka program, test_FOLDER_NAME, linked with the library fa_FOLDER.
# The folder's other C files are helpers that its tests share.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(GFSHARE REQUIRED IMPORTED_TARGET libgfshare)

# These two have programs of their own, which the linker gives a failing system.
add_subdirectory(../simulation simulation)
add_subdirectory(../durability durability)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)

foreach(folder core kernels rpc secure server)
  file(GLOB tests CONFIGURE_DEPENDS ${folder}/test_*.c)
  file(GLOB helpers CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
  foreach(test ${tests})
    string(REGEX REPLACE ".*/test_(.*)\\.c$" "test_${folder}_\\1" name ${test})
    fedagg_program(${name} SOURCES ${test} ${helpers} LINK fa_${folder} PkgConfig::CMOCKA)
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
endforeach()

target_compile_definitions(test_server_config_docs PRIVATE PAGE_PATH="${PROJECT_SOURCE_DIR}/docs/reference/configuration.md")
target_sources(test_server_peers PRIVATE rpc/mint.c)
target_link_libraries(test_secure_shamir PRIVATE PkgConfig::GFSHARE)
target_link_libraries(test_secure_vectors PRIVATE fa_client)
target_compile_definitions(test_secure_vectors PRIVATE PAGE_PATH="${PROJECT_SOURCE_DIR}/docs/reference/secure-protocol.md")

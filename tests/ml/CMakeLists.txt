add_library(received-tap MODULE received_tap.c)
target_compile_options(received-tap PRIVATE ${FEDAGG_WARNINGS})
target_link_libraries(received-tap PRIVATE PkgConfig::OPENSSL ${CMAKE_DL_LIBS})
set_target_properties(received-tap PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

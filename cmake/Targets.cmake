# Every folder is one library, which can include only its own headers and those of the libraries it links.
# That is how the build enforces the directions in docs/internals/architecture.md.

# Lets `target` and its dependants write #include "FOLDER/file.h" for the current folder, and for no other.
function(fedagg_expose_headers target)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(view ${PROJECT_BINARY_DIR}/views/${target})
  get_filename_component(parent ${view}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${view} ${PROJECT_SOURCE_DIR}/include)
endfunction()

# fedagg_library(NAME dependencies...): every C file in the current folder and below it.
function(fedagg_library target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  add_library(${target} STATIC ${sources})
  fedagg_expose_headers(${target})
  target_compile_options(${target} PRIVATE ${FEDAGG_WARNINGS})
  target_link_libraries(${target} PUBLIC ${ARGN})
endfunction()

# fedagg_program(NAME SOURCES globs... LINK dependencies...)
function(fedagg_program target)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_executable(${target} ${sources})
  fedagg_expose_headers(${target})
  target_compile_options(${target} PRIVATE ${FEDAGG_WARNINGS})
  target_link_libraries(${target} PRIVATE ${ARG_LINK})
endfunction()

# libfedagg: the client library, which exports the functions that its headers declare, and nothing else.

# cost.h and kernel.h are for code that is built into the daemon.
file(GLOB FEDAGG_CLIENT_HEADERS CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/fedagg/*.h)
list(FILTER FEDAGG_CLIENT_HEADERS EXCLUDE REGEX "/(cost|kernel)\\.h$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${FEDAGG_CLIENT_HEADERS})

# Sets `result` to the functions that the headers after it declare and do not define.
function(fedagg_declared_functions result)
  foreach(header ${ARGN})
    file(STRINGS ${header} lines REGEX "^[a-z][^(]*[ *]fa_[a-z0-9_]+\\(")
    list(FILTER lines EXCLUDE REGEX "^(static|typedef) ")
    string(REGEX MATCHALL "fa_[a-z0-9_]+\\(" found "${lines}")
    list(APPEND names ${found})
  endforeach()
  string(REPLACE "(" "" names "${names}")
  set(${result} ${names} PARENT_SCOPE)
endfunction()

fedagg_declared_functions(exported ${FEDAGG_CLIENT_HEADERS})
set(version_script ${PROJECT_BINARY_DIR}/libfedagg.map)
file(CONFIGURE OUTPUT ${version_script} CONTENT "{ global: @exported@; local: *; };\n")
list(TRANSFORM exported PREPEND LINKER:--require-defined= OUTPUT_VARIABLE required)

add_library(fa_shared SHARED $<TARGET_OBJECTS:fa_client>)
target_link_libraries(fa_shared PRIVATE fa_client)
target_link_options(fa_shared PRIVATE LINKER:--version-script=${version_script} ${required}
                    LINKER:--no-undefined LINKER:--as-needed)
target_include_directories(fa_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# A minor version may add members to the structs that callers fill in, so it is part of the soname.
set_target_properties(fa_shared PROPERTIES
  OUTPUT_NAME fedagg EXPORT_NAME client LINKER_LANGUAGE C LINK_DEPENDS ${version_script}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

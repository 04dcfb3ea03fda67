cmake_minimum_required(VERSION 3.20)

# The daemon and the Python package share one version number.
set(release_file ${CMAKE_CURRENT_SOURCE_DIR}/clients/python/src/fedagg/_release.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${release_file})
file(STRINGS ${release_file} release REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" release "${release}")
project(fedagg VERSION ${release} LANGUAGES C)

option(FEDAGG_WERROR "Treat warnings as errors" OFF)
option(FEDAGG_TESTS "Build the unit tests" OFF)
option(FEDAGG_FUZZ "Link the fuzz targets with libFuzzer; needs clang" OFF)
option(FEDAGG_EXTRAS "Build the examples and benchmarks" ON)
option(FEDAGG_INSTALL "Build the shared client library, and make rules to install" ON)
option(FEDAGG_WHEEL "Build the daemon for the wheel, as scripts/wheel does" OFF)
set(FEDAGG_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

include(cmake/Flags.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

if(FEDAGG_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
endif()

foreach(folder proto core kernels secure rpc server clients/c cli)
  add_subdirectory(${folder})
endforeach()

# A sanitized library would load only into a program that is sanitized in the same way.
if(FEDAGG_INSTALL AND NOT FEDAGG_SANITIZE AND NOT FEDAGG_FUZZ)
  include(cmake/SharedLibrary.cmake)
  include(cmake/Install.cmake)
endif()

if(FEDAGG_WHEEL)
  add_subdirectory(packaging/wheel)
endif()

if(FEDAGG_EXTRAS)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()

if(FEDAGG_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/etcd)
  add_subdirectory(tests/examples)
  add_subdirectory(tests/ml)
endif()

if(FEDAGG_TESTS OR FEDAGG_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

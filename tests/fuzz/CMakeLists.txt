# fuzz_NAME.c is a fuzz target. With FEDAGG_FUZZ it is linked with libFuzzer, for scripts/fuzz. Otherwise it is
# linked with driver.c, and is a test: its seeds, and a fixed number of mutations of them.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
set(seeds ${PROJECT_BINARY_DIR}/fuzz/seeds)

add_custom_command(OUTPUT ${seeds}.made DEPENDS seeds.py
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/seeds.py ${seeds}
  COMMAND ${CMAKE_COMMAND} -E touch ${seeds}.made)
add_custom_target(fuzz_seeds DEPENDS ${seeds}.made)

add_subdirectory(support)

file(GLOB targets CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} fuzz_*.c)
list(TRANSFORM targets REPLACE "^fuzz_(.*)\\.c$" "\\1")
foreach(name ${targets})
  fedagg_program(fuzz_${name} SOURCES fuzz_${name}.c LINK fa_fuzz_support)
  add_dependencies(fuzz_${name} fuzz_seeds)
  if(FEDAGG_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE driver.c)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${seeds}/${name})
  endif()
endforeach()

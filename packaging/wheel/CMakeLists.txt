# What the daemon needs in addition when scripts/wheel builds it with conda-forge's libraries.

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(fedagg PRIVATE xxh3_dispatch.c xxh3_avx2.c xxh3_avx512.c)
  set_source_files_properties(xxh3_avx2.c TARGET_DIRECTORY fedagg PROPERTIES COMPILE_OPTIONS -mavx2)
  set_source_files_properties(xxh3_avx512.c TARGET_DIRECTORY fedagg PROPERTIES COMPILE_OPTIONS -mavx512f)
endif()

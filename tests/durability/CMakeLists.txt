# The daemon itself, with faults.c between it and the system.
fedagg_program(fedagg-faulty SOURCES faults.c LINK fa_server)
foreach(function malloc calloc realloc reallocarray aligned_alloc strdup mmap open_memstream event_new
                 XXH3_createState protobuf_c_message_unpack pthread_create open opendir fstat pread pwrite sendfile
                 ftruncate fsync fdatasync rename unlink mkdir symlink link chmod fchmod statvfs
                 posix_fallocate fa_pager_configure)
  target_link_options(fedagg-faulty PRIVATE LINKER:--wrap=${function})
endforeach()
get_target_property(sources fedagg SOURCES)
get_target_property(includes fedagg INCLUDE_DIRECTORIES)
get_target_property(libraries fedagg LINK_LIBRARIES)
target_sources(fedagg-faulty PRIVATE ${sources})
target_include_directories(fedagg-faulty PRIVATE ${includes})
target_link_libraries(fedagg-faulty PRIVATE ${libraries})

fedagg_program(simulate SOURCES *.c LINK fa_server)
foreach(function malloc calloc realloc open fcntl pread pwrite ftruncate fsync fdatasync rename unlink mkdir symlink
                 link statvfs getrandom clock_gettime madvise fa_log fa_log_limited
                 fa_factory_create fa_factory_free fa_disk_workers_create fa_disk_workers_free)
  target_link_options(simulate PRIVATE LINKER:--wrap=${function})
endforeach()
add_test(NAME simulation COMMAND simulate 1 60)

fedagg_program(simulate_groups SOURCES groups/*.c LINK fa_round)
add_test(NAME simulation_of_groups COMMAND simulate_groups 1 1000)

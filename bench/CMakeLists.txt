fedagg_program(fedagg-bench-ingest SOURCES ingest/*.c LINK fa_client)
add_dependencies(fedagg-bench-ingest fedagg)
fedagg_program(fedagg-bench-kernels SOURCES kernels/*.c LINK fa_server)
fedagg_program(fedagg-bench-burst SOURCES burst/*.c LINK fa_server)

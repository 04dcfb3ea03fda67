fedagg_program(fedagg SOURCES *.c LINK fa_server fa_client)

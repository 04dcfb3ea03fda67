fedagg_program(library-user SOURCES library_user.c LINK fa_client)

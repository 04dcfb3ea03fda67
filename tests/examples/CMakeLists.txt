fedagg_program(library-user SOURCES library_user.c LINK fa_client)
fedagg_program(library-puller SOURCES library_puller.c LINK fa_client)
fedagg_program(library-site SOURCES library_site.c LINK fa_client)
fedagg_program(library-stepper SOURCES library_stepper.c LINK fa_client)

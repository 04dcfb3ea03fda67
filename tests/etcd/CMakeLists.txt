fedagg_program(etcd_driver SOURCES driver.c LINK fa_server z)

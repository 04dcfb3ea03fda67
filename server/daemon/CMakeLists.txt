fedagg_library(fa_daemon fa_cluster fa_relay)

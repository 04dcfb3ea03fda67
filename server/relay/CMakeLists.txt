fedagg_library(fa_relay fa_api fa_client)

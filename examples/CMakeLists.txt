fedagg_program(fedagg-fashion-mnist SOURCES fashion_mnist/*.c LINK fa_client PkgConfig::OPENBLAS PkgConfig::ZLIB)

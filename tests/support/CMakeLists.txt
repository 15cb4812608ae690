add_library(test_support STATIC daemon.c wire.c)
target_link_libraries(test_support PUBLIC PkgConfig::JANSSON PkgConfig::CMOCKA Threads::Threads)

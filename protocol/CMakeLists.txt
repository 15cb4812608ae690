add_library(protocol STATIC types.c)
target_link_libraries(protocol PUBLIC PkgConfig::JANSSON)

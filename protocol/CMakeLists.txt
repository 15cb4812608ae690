add_library(protocol STATIC base64.c error.c footprint.c operation.c params.c types.c)
target_link_libraries(protocol PUBLIC PkgConfig::JANSSON)

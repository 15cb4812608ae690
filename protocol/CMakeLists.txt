add_library(protocol STATIC base64.c error.c footprint.c operation.c params.c plain_json.c
  spares.c types.c)
target_link_libraries(protocol PUBLIC PkgConfig::JANSSON)
target_include_directories(protocol SYSTEM PUBLIC ${UTHASH_INCLUDE_DIR})
target_compile_options(protocol PRIVATE ${COLLD_HOT_PATH_OPTIONS})

# The stand-in for NCCL. It takes only the declarations of the real one.
add_library(nccl_stand_in SHARED
  batch.c call.c comm.c create.c device.c device_api.c finish.c free_hooks.c job.c memory.c
  operations.c operator.c result.c watch.c)
target_include_directories(nccl_stand_in SYSTEM PUBLIC ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(nccl_stand_in PRIVATE collclient cuda_driver m)
target_include_directories(nccl_stand_in SYSTEM PRIVATE ${UTHASH_INCLUDE_DIR})
target_link_options(nccl_stand_in PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(nccl_stand_in PROPERTIES
  OUTPUT_NAME nccl SOVERSION 2 INSTALL_RPATH $ORIGIN/.. BUILD_WITH_INSTALL_RPATH ON
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${COLLD_NCCL_FOLDER}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(collctl nccl_stand_in)

add_library(test_support STATIC cluster.c daemon.c usage.c wire.c)
target_link_libraries(test_support PUBLIC PkgConfig::JANSSON PkgConfig::CMOCKA Threads::Threads)

# Rank processes, their memory and the reference that they are checked against.
add_library(test_ranks STATIC buffer.c call.c call_submit.c crew.c memory.c operation.c
                              placement.c rank.c reference.c scenario.c seat.c)
target_link_libraries(test_ranks PUBLIC test_support test_gpu collclient m)
set_source_files_properties(reference.c PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

add_library(test_gpu STATIC)
target_link_libraries(test_gpu PUBLIC collclient)
if(COLLD_HAVE_GPU)
  target_sources(test_gpu PRIVATE gpu.cu)
  target_link_libraries(test_gpu PRIVATE CUDA::cudart_static)
else()
  target_sources(test_gpu PRIVATE gpu_absent.c)
endif()

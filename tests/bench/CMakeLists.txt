# The peers that run.sh compares colld with. One that is not found is left out.
add_library(bench_peer STATIC peer.c)
target_link_libraries(bench_peer PUBLIC bench_method)

pkg_check_modules(PEER_MPI QUIET IMPORTED_TARGET ompi-c)
if(PEER_MPI_FOUND)
  add_executable(peer-mpi peer_mpi.c)
  target_link_libraries(peer-mpi PRIVATE bench_peer PkgConfig::PEER_MPI)
endif()

if(COLLD_HAVE_GPU)
  add_executable(peer-nccl peer_nccl.c)
  target_link_libraries(peer-nccl PRIVATE bench_peer nccl Threads::Threads)
  add_executable(gpu-footprint gpu_footprint.c)
  target_link_libraries(gpu-footprint PRIVATE bench_method)
endif()

add_executable(peer-socket peer_socket.c)
target_link_libraries(peer-socket PRIVATE bench_peer)
add_library(allocation_count MODULE allocation_count.c)

add_test(NAME collctl COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test-collctl.sh
                              ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(collctl PROPERTIES TIMEOUT 300)

# These start daemons of their own.
add_suite_program(bench_neighbours bench_neighbours.c)
add_suite_program(bench_scale bench_scale.c)

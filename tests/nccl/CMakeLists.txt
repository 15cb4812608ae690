add_suite(nccl_flags test_flags.c)
target_link_libraries(nccl_flags PRIVATE service_fixture)

if(NOT TARGET nccl_stand_in)
  return()
endif()

# An RPATH, unlike a RUNPATH, comes before an LD_LIBRARY_PATH that leads to the real NCCL.
function(link_stand_in target)
  target_link_libraries(${target} PRIVATE nccl_stand_in collclient CUDA::cudart_static)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endfunction()

add_suite_program(nccl_calls main.c ranks.c communicators.c failures.c operations.c streams.c)
link_stand_in(nccl_calls)
add_dependencies(nccl_calls colld-gpu)

add_executable(nccl-overhead bench/overhead.c)
link_stand_in(nccl-overhead)

function(add_nccl_test name memory)
  add_test(NAME nccl_${name} COMMAND ${ARGN})
  set_tests_properties(nccl_${name} PROPERTIES
                       LABELS ${memory} RESOURCE_LOCK ${memory} SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

add_nccl_test(calls.host host nccl_calls host)
add_nccl_test(calls.gpu gpu nccl_calls gpu)
add_nccl_test(calls.gpu-pair gpu nccl_calls gpu-pair)
add_nccl_test(run host ${CMAKE_CURRENT_SOURCE_DIR}/test-run.sh ${PROJECT_BINARY_DIR} ${NCCL_LIBRARY})
foreach(setup "2;1;default" "4;1;default" "2;1;expandable" "4;1;expandable" "2;2;default" "4;2;expandable")
  list(JOIN setup - name)
  add_nccl_test(torch.${name} gpu ${CMAKE_CURRENT_SOURCE_DIR}/test-torch.sh ${PROJECT_BINARY_DIR} ${setup})
endforeach()

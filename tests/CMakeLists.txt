# A cmocka program that drives the real daemon, which it finds in ../bin.
function(add_suite_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support collclient)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  foreach(program colld colld-link)
    if(TARGET ${program})
      add_dependencies(${name} ${program})
    endif()
  endforeach()
endfunction()

# The same, as one CTest test. Exit status 77 reports it as skipped.
function(add_suite name)
  add_suite_program(${name} ${ARGN})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

add_subdirectory(support)

add_subdirectory(bench)
add_subdirectory(cluster)
add_subdirectory(collctl)
add_subdirectory(combine)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(nccl)
add_subdirectory(python)
add_subdirectory(service)
add_subdirectory(suites)
add_subdirectory(tenants)
add_subdirectory(unit)

add_subdirectory(packaging)

# The worker's kernels, and the library's copies.
if(COLLD_HAVE_GPU)
  set(memcheck ${CMAKE_CURRENT_SOURCE_DIR}/memcheck.sh)
  add_test(NAME memcheck.combine
           COMMAND ${memcheck} $<TARGET_FILE:test_combine_gpu> counts_beyond_32_bits)
  add_test(NAME memcheck.library
           COMMAND ${memcheck} $<TARGET_FILE:test_operations> gpu
                   dense/small_payloads_skip_the_worker
                   dense/repeated_operations_see_new_data/aa/plain
                   graphs/a_graph_replays_between_uncaptured_operations/aa/staged
                   graphs/a_graph_may_hold_many_operations_and_bundles/aa/plain)
  set_tests_properties(memcheck.combine memcheck.library PROPERTIES
                       LABELS gpu RESOURCE_LOCK gpu SKIP_RETURN_CODE 77 TIMEOUT 120)
endif()

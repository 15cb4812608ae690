add_library(cluster_fixture STATIC loss.c nodes.c)
target_link_libraries(cluster_fixture PUBLIC service_fixture)

foreach(suite forming groups lanes losses reforming repeats traffic)
  add_suite(cluster_${suite} test_${suite}.c)
  target_link_libraries(cluster_${suite} PRIVATE cluster_fixture)
endforeach()

add_suite_program(cluster_partition test_partition.c)
target_link_libraries(cluster_partition PRIVATE cluster_fixture)
add_test(NAME cluster_partition
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/namespaces.sh $<TARGET_FILE:cluster_partition>)
set_tests_properties(cluster_partition PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)

# The single node's cases, with their connections dealt out over three.
foreach(suite failures operations random recovery seats subgroups values)
  add_test(NAME cluster_service_${suite} COMMAND service_${suite})
  set_tests_properties(cluster_service_${suite} PROPERTIES
                       ENVIRONMENT COLLD_TEST_NODES=3 SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()
set_property(TEST cluster_service_random APPEND PROPERTY ENVIRONMENT COLLD_TEST_SEEDS=12)

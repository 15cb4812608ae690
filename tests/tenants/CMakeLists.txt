add_library(tenants STATIC tenants.c)
target_link_libraries(tenants PUBLIC service_fixture)

add_suite_program(guest guest.c)
target_link_libraries(guest PRIVATE test_gpu)

foreach(suite gpu hoarding isolation limits ownership)
  add_suite(tenants_${suite} test_${suite}.c)
  target_link_libraries(tenants_${suite} PRIVATE tenants)
  add_dependencies(tenants_${suite} collctl guest)
endforeach()

add_test(NAME tenants_ownership_in_a_cluster COMMAND tenants_ownership)
set_tests_properties(tenants_ownership_in_a_cluster PROPERTIES
                     ENVIRONMENT COLLD_TEST_NODES=2 SKIP_RETURN_CODE 77 TIMEOUT 300)

target_link_libraries(tenants_gpu PRIVATE test_gpu protocol)
set_tests_properties(tenants_gpu PROPERTIES LABELS gpu RESOURCE_LOCK gpu)
if(TARGET colld-gpu)
  add_dependencies(tenants_gpu colld-gpu)
endif()

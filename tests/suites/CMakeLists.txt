set(host_suites dense order bundles requests one_process sparse values buffers errors deaths)
set(gpu_suites ${host_suites} graphs)

list(TRANSFORM gpu_suites APPEND .c OUTPUT_VARIABLE sources)
add_suite_program(test_operations main.c ${sources})
target_link_libraries(test_operations PRIVATE test_ranks)
# Gives names to the stacks that a stuck rank prints.
set_target_properties(test_operations PROPERTIES ENABLE_EXPORTS ON)
if(TARGET colld-gpu)
  add_dependencies(test_operations colld-gpu)
endif()

foreach(memory host gpu)
  foreach(suite ${${memory}_suites})
    add_test(NAME ${suite}.${memory} COMMAND test_operations ${memory} ${suite}/)
    set_tests_properties(${suite}.${memory} PROPERTIES
                         LABELS ${memory} RESOURCE_LOCK ${memory} SKIP_RETURN_CODE 77 TIMEOUT 300)
  endforeach()
endforeach()

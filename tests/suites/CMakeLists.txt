set(host_suites dense order bundles convoys requests one_process sparse values buffers errors deaths)
set(gpu_suites ${host_suites} graphs)

list(TRANSFORM gpu_suites APPEND .c OUTPUT_VARIABLE sources)
add_suite_program(test_operations main.c ${sources})
target_link_libraries(test_operations PRIVATE test_ranks)
# Gives names to the stacks that a stuck rank prints.
set_target_properties(test_operations PROPERTIES ENABLE_EXPORTS ON)
if(TARGET colld-gpu)
  add_dependencies(test_operations colld-gpu)
endif()

# add_scenarios(NAME MEMORY PLACEMENT SUITE...)
function(add_scenarios name memory placement)
  list(TRANSFORM ARGN APPEND / OUTPUT_VARIABLE patterns)
  add_test(NAME ${name}.${placement} COMMAND test_operations ${placement} ${patterns})
  set_tests_properties(${name}.${placement} PROPERTIES
                       LABELS ${memory} RESOURCE_LOCK ${memory} SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

foreach(memory host gpu)
  foreach(suite ${${memory}_suites})
    add_scenarios(${suite} ${memory} ${memory} ${suite})
  endforeach()
endforeach()

# A cluster is slow to start, so its suites run several at a time.
foreach(placement host-interleaved host-blocked host-uneven gpu-pair gpu-lopsided gpu-mixed)
  string(REGEX MATCH "^[a-z]+" memory ${placement})
  add_scenarios(data ${memory} ${placement} dense sparse values)
  add_scenarios(order ${memory} ${placement} order bundles convoys requests one_process graphs)
  add_scenarios(faults ${memory} ${placement} buffers errors deaths)
endforeach()

add_suite_program(chaos chaos.c client.c holdings.c troupe.c)
target_link_libraries(chaos PRIVATE test_ranks)
set_target_properties(chaos PROPERTIES ENABLE_EXPORTS ON)
if(TARGET colld-gpu)
  add_dependencies(chaos colld-gpu)
endif()

# add_fault_test(NAME MEMORY PROGRAM ARGUMENT...)
function(add_fault_test name memory)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
                       LABELS ${memory} RESOURCE_LOCK ${memory} SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

add_fault_test(chaos.host host chaos host)
add_fault_test(chaos.host-cluster host chaos host --nodes 3 --operations 10000)
add_fault_test(chaos.gpu gpu chaos gpu)

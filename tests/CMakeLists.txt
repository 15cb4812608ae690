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
add_subdirectory(service)
add_subdirectory(suites)
add_subdirectory(unit)

add_subdirectory(packaging)

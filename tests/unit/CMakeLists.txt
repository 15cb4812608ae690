set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

function(add_unit_test name)
  add_executable(test_${name} test_${name}.c ${ARGN})
  target_link_libraries(test_${name} PRIVATE protocol PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

add_unit_test(base64)
add_unit_test(footprint)
add_unit_test(plain_json)
add_unit_test(plan pretend_node.c trial.c)
target_link_libraries(test_plan PRIVATE plan combine_scenarios)

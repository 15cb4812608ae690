add_test(NAME collctl_operating COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test-operating.sh
                                        ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(collctl_operating PROPERTIES TIMEOUT 300)

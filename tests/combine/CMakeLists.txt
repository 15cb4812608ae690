set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(combine_scenarios STATIC batch.c reference.c scenarios.c)
target_compile_options(combine_scenarios PRIVATE -ffp-contract=off)
target_link_libraries(combine_scenarios PUBLIC combine protocol PkgConfig::CMOCKA m)

add_executable(test_combine test_combine.c)
target_link_libraries(test_combine PRIVATE combine_scenarios)
add_test(NAME combine COMMAND test_combine)

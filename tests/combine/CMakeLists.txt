set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(combine_scenarios STATIC batch.c reference.c scenarios.c)
target_compile_options(combine_scenarios PRIVATE -ffp-contract=off)
target_link_libraries(combine_scenarios PUBLIC combine protocol PkgConfig::CMOCKA m)

add_executable(test_combine test_combine.c)
target_link_libraries(test_combine PRIVATE combine_scenarios)
add_test(NAME combine COMMAND test_combine)

add_executable(bench_combine bench_combine.c)
target_link_libraries(bench_combine PRIVATE combine protocol)

if(COLLD_HAVE_GPU)
  add_executable(test_combine_gpu test_combine_gpu.c)
  target_link_libraries(test_combine_gpu PRIVATE combine_scenarios combine_gpu)
  add_test(NAME combine_gpu COMMAND test_combine_gpu)
  set_tests_properties(combine_gpu PROPERTIES SKIP_RETURN_CODE 77)

  target_sources(bench_combine PRIVATE bench_gpu.c)
  target_compile_definitions(bench_combine PRIVATE HAVE_GPU)
  target_link_libraries(bench_combine PRIVATE combine_gpu)
endif()

# Compiled in every build, so that they keep up with the daemon.
add_library(fuzz_node STATIC node.c)
target_link_libraries(fuzz_node PUBLIC service test_support)

foreach(target requests ring)
  add_library(fuzz_${target}_code OBJECT fuzz_${target}.c)
  target_link_libraries(fuzz_${target}_code PUBLIC fuzz_node)
  if(COLLD_FUZZ)
    add_executable(fuzz_${target})
    target_link_libraries(fuzz_${target} PRIVATE fuzz_${target}_code)
    target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
    set_target_properties(fuzz_${target} PROPERTIES
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  endif()
endforeach()

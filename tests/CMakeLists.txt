add_subdirectory(bench)
add_subdirectory(combine)
add_subdirectory(suites)
add_subdirectory(unit)

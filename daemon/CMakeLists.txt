add_subdirectory(combine)

add_library(collclient INTERFACE)
target_include_directories(collclient INTERFACE include)
add_subdirectory(collctl)
add_subdirectory(examples)

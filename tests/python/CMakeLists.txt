# The C side of the call's cost in tests/bench/python_client.py.
add_library(call_loop MODULE ../bench/call_loop.c)
target_link_libraries(call_loop PRIVATE collclient)

find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(STATUS "Leaving out the Python client's tests, which need Python 3.10 and its headers")
  return()
endif()

# pip builds the module. It is compiled here too, to meet this tree's warnings and clang-tidy.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/libclient/python/native/*.c)
add_library(python_native OBJECT ${sources})
target_link_libraries(python_native PRIVATE collclient Python::Module)

# pip's build would have no sanitizers.
if(NOT COLLD_SANITIZE)
  set(run ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_test(NAME python-wheel COMMAND ${run} wheel)
  add_test(NAME python-git COMMAND ${run} git -k "package or example")
  set_tests_properties(python-wheel python-git PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endif()

set(suites activation check links)
# These build programs of their own, which would lack the sanitizers' runtime.
if(NOT COLLD_SANITIZE)
  list(APPEND suites install packages fetch docs)
endif()

foreach(suite ${suites})
  add_test(NAME packaging_${suite}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test-${suite}.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(packaging_${suite} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()
if(NOT COLLD_SANITIZE)
  # Both write the build tree's install manifest.
  set_tests_properties(packaging_install packaging_packages PROPERTIES RESOURCE_LOCK manifest)
endif()

# test-docs.sh builds it with each fragment. Here it meets clang-tidy.
add_library(doc_fragments OBJECT fragments.c)
target_link_libraries(doc_fragments PRIVATE collclient)

# Another project that uses libcollclient: an installed one, or with COLLD_URL one from git.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

if(COLLD_URL)
  include(FetchContent)
  FetchContent_Declare(colld GIT_REPOSITORY ${COLLD_URL} GIT_TAG main)
  FetchContent_MakeAvailable(colld)
else()
  find_package(colld 0.1 REQUIRED)
endif()

add_executable(sum ${SOURCE})
target_link_libraries(sum PRIVATE colld::collclient)

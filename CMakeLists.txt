cmake_minimum_required(VERSION 3.22)
project(colld VERSION 0.1.0 DESCRIPTION "GPU collectives as a node service" LANGUAGES C)

option(COLLD_GPU "Build GPU support if the CUDA Toolkit and NCCL are found" ON)
option(COLLD_TESTS "Build the tests if cmocka is found" ${PROJECT_IS_TOP_LEVEL})
option(COLLD_WERROR "Treat warnings as errors" OFF)
set(COLLD_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O3") # assertions guard invariants, and stay in
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Below the libraries' folder. It keeps the stand-in for NCCL from shadowing the real one.
set(COLLD_NCCL_FOLDER colld-nccl)
add_compile_definitions(NCCL_FOLDER="${COLLD_NCCL_FOLDER}")

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE COLLD_VERSION="${PROJECT_VERSION}")
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wformat=2;-Wstrict-prototypes>"
  "$<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes;-Wno-unused-parameter;-Wno-missing-field-initializers>")
if(COLLD_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Werror>"
                      "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
endif()
if(COLLD_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-g;-O1;-fsanitize=${COLLD_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${COLLD_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(SMARTCOLS REQUIRED IMPORTED_TARGET smartcols)
find_path(UTHASH_INCLUDE_DIR uthash.h REQUIRED)

set(COLLD_HAVE_GPU OFF)
if(COLLD_GPU)
  find_package(CUDAToolkit 12.4 QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(CUDAToolkit_FOUND AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    set(COLLD_HAVE_GPU ON)
  endif()
endif()
if(COLLD_HAVE_GPU)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 17)
  add_library(nccl INTERFACE)
  target_include_directories(nccl SYSTEM INTERFACE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(nccl INTERFACE ${NCCL_LIBRARY})
else()
  message(STATUS "Leaving out colld-gpu, which needs the CUDA Toolkit (12.4 or later) and NCCL; "
                 "host memory works without it")
endif()

add_subdirectory(protocol)
add_subdirectory(ipc)
add_subdirectory(daemon)
add_subdirectory(libclient)

if(COLLD_TESTS)
  pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
  if(CMOCKA_FOUND)
    enable_testing()
    add_subdirectory(tests)
  else()
    message(STATUS "Leaving out the tests, which need cmocka")
  endif()
endif()

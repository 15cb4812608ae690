# The extension module of the wheel, with libcollclient compiled in. pip runs this as a project of
# its own, so that it needs nothing that only the daemon and collctl need.
cmake_minimum_required(VERSION 3.22)
project(collclient LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
find_path(UTHASH_INCLUDE_DIR uthash.h REQUIRED)
find_package(CUDAToolkit 12.4 QUIET)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O3") # assertions guard invariants, and stay in
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(gpu ${root}/libclient/src/gpu)

file(GLOB sources native/*.c ${root}/protocol/*.c ${root}/ipc/*.c ${root}/libclient/src/*.c)
if(CUDAToolkit_FOUND)
  file(GLOB gpu_sources ${gpu}/*.c)
  list(REMOVE_ITEM gpu_sources ${gpu}/absent.c)
  # A wheel travels, so it has PTX for the GPUs that come after these.
  set(kernels ${PROJECT_BINARY_DIR}/copy.fatbin)
  add_custom_command(OUTPUT ${kernels} DEPENDS ${gpu}/copy.cu ${gpu}/copy.h VERBATIM
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --fatbin -gencode=arch=compute_80,code=sm_80
            -gencode=arch=compute_90,code=[sm_90,compute_90] -I${root} -o ${kernels} ${gpu}/copy.cu)
  set_source_files_properties(${gpu}/device.c PROPERTIES
                              OBJECT_DEPENDS ${kernels} COMPILE_DEFINITIONS COPY_KERNELS_FILE="${kernels}")
else()
  message(WARNING "Without the CUDA Toolkit (12.4 or later) this build takes host memory only")
  list(REMOVE_ITEM sources ${root}/ipc/cuda_driver.c)
  set(gpu_sources ${gpu}/absent.c ${gpu}/loaded.c)
endif()

add_library(_native MODULE ${sources} ${gpu_sources})
target_include_directories(_native PRIVATE ${root} ${root}/libclient/include ${Python_INCLUDE_DIRS}
                                           ${UTHASH_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(_native PRIVATE
  _GNU_SOURCE HASH_NONFATAL_OOM=1 COLLD_VERSION="${SKBUILD_PROJECT_VERSION}")
target_link_libraries(_native PRIVATE PkgConfig::JANSSON Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(_native PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN)
if(SKBUILD_SABI_COMPONENT)
  target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030B0000)
  set_target_properties(_native PROPERTIES SUFFIX .abi3.so)
endif()
install(TARGETS _native DESTINATION collclient)

# jansson goes along, with its licence, because the machine that installs the wheel may lack it.
file(REAL_PATH ${JANSSON_LINK_LIBRARIES} jansson)
install(FILES ${jansson} DESTINATION collclient RENAME libjansson.so.4)
find_file(JANSSON_LICENCE NAMES doc/libjansson4/copyright licenses/jansson/LICENSE
          PATHS ${JANSSON_PREFIX}/share)
if(JANSSON_LICENCE)
  install(FILES ${JANSSON_LICENCE} DESTINATION collclient RENAME libjansson.licence)
endif()

add_library(collclient SHARED
  src/client.c src/directory.c src/failure.c src/flight.c src/group.c src/hold.c src/household.c
  src/messages.c src/task.c src/operations.c src/region.c src/request.c src/riders.c src/ring.c src/scale.c
  src/staging.c src/submission.c src/wait.c src/gpu/loaded.c)
target_include_directories(collclient PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_definitions(collclient PRIVATE HASH_NONFATAL_OOM=1)
target_compile_options(collclient PRIVATE ${COLLD_HOT_PATH_OPTIONS})
target_link_libraries(collclient PRIVATE ipc Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(collclient PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                            LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)
# CUDA may call back into the library after a dlclose().
target_link_options(collclient PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map LINKER:-z,nodelete)

if(COLLD_HAVE_GPU)
  # The kernels are loaded through the driver, so that the library needs no CUDA runtime.
  set(kernels ${CMAKE_CURRENT_BINARY_DIR}/copy.fatbin)
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^([0-9]+[af]?)-real$"
       "-gencode=arch=compute_\\1,code=sm_\\1" OUTPUT_VARIABLE targets)
  list(TRANSFORM targets REPLACE "^([0-9]+[af]?)-virtual$"
       "-gencode=arch=compute_\\1,code=compute_\\1")
  list(TRANSFORM targets REPLACE "^([0-9]+[af]?)$"
       "-gencode=arch=compute_\\1,code=[sm_\\1,compute_\\1]")
  list(TRANSFORM targets REPLACE "^([a-z].*)$" "-arch=\\1")
  add_custom_command(OUTPUT ${kernels} VERBATIM
    COMMAND ${CMAKE_CUDA_COMPILER} --fatbin ${targets} -I${PROJECT_SOURCE_DIR} -o ${kernels}
            ${CMAKE_CURRENT_SOURCE_DIR}/src/gpu/copy.cu
    DEPENDS src/gpu/copy.cu src/gpu/copy.h ${PROJECT_SOURCE_DIR}/ipc/cell.h)
  set_source_files_properties(src/gpu/device.c PROPERTIES
                              OBJECT_DEPENDS ${kernels} COMPILE_DEFINITIONS COPY_KERNELS_FILE="${kernels}")
  target_sources(collclient PRIVATE
    src/gpu/device.c src/gpu/export.c src/gpu/journey.c src/gpu/lane.c src/gpu/pointer.c
    src/gpu/replay.c src/gpu/route.c src/gpu/script.c src/gpu/sweeper.c)
  target_link_libraries(collclient PRIVATE cuda_driver)
else()
  target_sources(collclient PRIVATE src/gpu/absent.c)
endif()

add_library(colld::collclient ALIAS collclient)
if(NOT COLLD_PROGRAMS)
  return()
endif()

add_subdirectory(collctl)
add_subdirectory(examples)
if(COLLD_HAVE_GPU)
  add_subdirectory(nccl)
endif()

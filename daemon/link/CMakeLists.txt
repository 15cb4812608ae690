pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(NOT OPEN_MPI_FOUND)
  message(STATUS "Leaving out colld-link, which needs Open MPI; a single node works without it")
  return()
endif()

add_executable(colld-link attach.c batch.c control.c lanes.c main.c memory.c round.c route.c
                          stripe.c)
target_link_libraries(colld-link PRIVATE log combine ipc PkgConfig::OPEN_MPI)

add_library(ipc STATIC address.c channel.c fd_list.c peer.c shared.c)
target_link_libraries(ipc PUBLIC protocol)

if(COLLD_HAVE_GPU)
  add_library(cuda_driver STATIC cuda_driver.c)
  target_include_directories(cuda_driver SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(cuda_driver PUBLIC protocol Threads::Threads ${CMAKE_DL_LIBS})
endif()

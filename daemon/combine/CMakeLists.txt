add_library(combine STATIC calls.c crew.c host.c merge_host.c pool.c thread.c tiling.c)
target_include_directories(combine SYSTEM PRIVATE ${UTHASH_INCLUDE_DIR})
target_link_libraries(combine PUBLIC Threads::Threads)

# The same loops for each instruction set. A fused multiply-add would change the bits.
function(add_host_kernels name)
  add_library(combine_${name} OBJECT host_kernels.c)
  target_compile_definitions(combine_${name} PRIVATE INSTRUCTION_SET=instructions_${name}
                                                     INSTRUCTION_SET_NAME="${name}")
  target_compile_options(combine_${name} PRIVATE -ffp-contract=off ${ARGN})
  target_sources(combine PRIVATE $<TARGET_OBJECTS:combine_${name}>)
endfunction()

add_host_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_host_kernels(avx2 -mavx2 -mf16c)
  add_host_kernels(avx512 -mavx512bw -mavx512dq)
endif()

if(COLLD_HAVE_GPU)
  add_library(combine_gpu STATIC kernels.cu launch.c merge_gpu.cu)
  target_include_directories(combine_gpu SYSTEM PRIVATE ${UTHASH_INCLUDE_DIR})
  target_compile_options(combine_gpu PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
  target_link_libraries(combine_gpu PUBLIC CUDA::cudart_static)
endif()

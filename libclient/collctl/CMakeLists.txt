# The operations and the method of measuring them, which the peers in tests/bench share.
add_library(bench_method STATIC
  method/arena.c method/measure.c method/pattern.c method/sizes.c method/team.c
  bench/control.c bench/even.c bench/operation.c bench/options.c bench/series.c bench/sparse.c
  bench/uneven.c bench/values.c)
target_link_libraries(bench_method PUBLIC collclient PkgConfig::JANSSON PRIVATE m ${CMAKE_DL_LIBS})
if(COLLD_HAVE_GPU)
  # The static runtime opens the driver on first use, so collctl starts where there is none.
  target_sources(bench_method PRIVATE method/device.cu)
  set_target_properties(bench_method PROPERTIES CUDA_RUNTIME_LIBRARY Static)
else()
  target_sources(bench_method PRIVATE method/device_absent.c)
endif()

add_executable(collctl
  main.c groups.c nodes.c private_daemon.c query.c run.c status.c table.c
  call.c clients.c events.c gpus.c manage.c metrics.c top.c trace.c units.c values.c
  doctor/command.c doctor/gpu.c doctor/node.c
  bench/command.c bench/rank.c bench/report.c)
target_link_libraries(collctl PRIVATE bench_method collclient PkgConfig::JANSSON PkgConfig::SMARTCOLS
                                      ${CMAKE_DL_LIBS})

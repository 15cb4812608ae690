add_library(log STATIC log.c)
target_link_libraries(log PUBLIC protocol)

add_subdirectory(combine)
add_subdirectory(link)

add_library(plan STATIC plan/plan.c plan/steps.c)
target_link_libraries(plan PUBLIC protocol)

# Apart from main(), so that fuzz targets can drive it.
add_library(service STATIC
  events.c reserve.c user.c
  cluster/ballot.c cluster/catalogue.c cluster/cluster.c cluster/joint.c cluster/ledger.c
  cluster/places.c cluster/proxy.c cluster/refrain.c cluster/relay.c cluster/reunion.c
  cluster/span.c
  groups/epoch.c groups/group.c groups/holder.c groups/member.c groups/request.c groups/value.c
  groups/activity.c groups/convoy.c groups/world.c
  operations/agreement.c operations/collect.c operations/dense.c operations/description.c
  operations/fetch.c operations/match.c operations/publish.c operations/sparse.c operations/split.c
  run/batch.c run/buffer.c run/chore.c run/communicator.c run/job.c run/scheduler.c run/spawn.c
  run/worker.c
  service/activity_commands.c service/client_commands.c service/event_commands.c
  service/buffer_commands.c service/call.c service/cards.c service/changes.c service/config.c
  service/connection.c service/dispatch.c service/group_commands.c service/listener.c
  service/loop.c service/node_commands.c service/operation_commands.c service/reply.c
  service/ring.c)
target_link_libraries(service PUBLIC combine log plan ipc PkgConfig::SYSTEMD)
foreach(target plan service)
  target_compile_options(${target} PRIVATE ${COLLD_HOT_PATH_OPTIONS})
endforeach()

add_executable(colld service/main.c)
target_link_libraries(colld PRIVATE service)

if(COLLD_HAVE_GPU)
  add_executable(colld-gpu gpu/exchange.c gpu/facts.c gpu/main.c gpu/memory.c)
  target_link_libraries(colld-gpu PRIVATE combine_gpu cuda_driver ipc log nccl)
endif()

add_library(service_fixture STATIC expect.c fixture.c library.c member.c program.c)
target_link_libraries(service_fixture PUBLIC collclient test_support)

foreach(suite buffers failures framing library_groups library_waits node operations random
              recovery refusals ring seats subgroups values)
  add_suite(service_${suite} test_${suite}.c)
  target_link_libraries(service_${suite} PRIVATE service_fixture)
endforeach()
target_sources(service_random PRIVATE model.c)

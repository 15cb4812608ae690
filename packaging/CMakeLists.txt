# What is installed, and the packages of it. Nothing names the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
# Each is built with its final search path. CMake would otherwise keep room for that with empty
# entries, which make the loader look in the current directory.
set_target_properties(collctl PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                                         INSTALL_RPATH "$ORIGIN/${bin_to_lib};$ORIGIN/../lib")
install(TARGETS colld collctl)
# NCCL and Open MPI are often outside the loader's path.
if(TARGET colld-gpu)
  cmake_path(GET NCCL_LIBRARY PARENT_PATH real_nccl_folder)
  set_target_properties(colld-gpu PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                                             INSTALL_RPATH ${real_nccl_folder})
  install(TARGETS colld-gpu)
endif()
if(TARGET colld-link)
  set_target_properties(colld-link PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                                              INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS colld-link)
endif()
if(TARGET nccl_stand_in)
  install(TARGETS nccl_stand_in LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${COLLD_NCCL_FOLDER})
endif()

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/colld)
install(TARGETS collclient EXPORT colld INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${PROJECT_SOURCE_DIR}/libclient/include/collclient.h TYPE INCLUDE)
install(EXPORT colld NAMESPACE colld:: FILE colldConfig.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(colldConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/colldConfigVersion.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(collclient.pc.in collclient.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/collclient.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# systemd looks in lib, whatever the libraries' folder is called.
install(FILES systemd/colld.socket systemd/colld.service systemd/colld-mps.service
        DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME colld.conf)
if(TARGET colld-link)
  install(FILES systemd/colld-cluster.service DESTINATION lib/systemd/system)
  install(PROGRAMS colld-cluster.sh TYPE BIN RENAME colld-cluster)
endif()

foreach(program colld collctl)
  install(FILES completion.sh DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
          RENAME ${program})
endforeach()
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)

find_program(SCDOC scdoc)
if(SCDOC)
  set(pages colld.1 collctl.1 colld-link.1 colld-cluster.1 collclient.3 colld.json.5)
  foreach(page ${pages})
    set(source ${CMAKE_CURRENT_SOURCE_DIR}/man/${page}.scd)
    add_custom_command(OUTPUT ${page} DEPENDS ${source} COMMAND ${SCDOC} < ${source} > ${page})
    string(REGEX MATCH "[0-9]$" section ${page})
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
  endforeach()
  add_custom_target(manual ALL DEPENDS ${pages})
else()
  message(STATUS "Leaving out the manual pages, which need scdoc")
endif()

find_program(DPKG dpkg)
set(CPACK_GENERATOR TGZ)
if(DPKG)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME colld-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The colld maintainers" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION
    "A daemon that runs all-reduce and the other collectives on GPU and host memory,
with its client library and collctl. Without an NVIDIA driver it serves host memory.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(file postinst prerm postrm triggers)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/${file})
endforeach()

# Not from dpkg-shlibdeps, which would make NCCL and Open MPI mandatory.
execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE libc ERROR_QUIET)
string(REGEX MATCH "[0-9.]+" libc "${libc}")
string(JOIN ", " CPACK_DEBIAN_PACKAGE_DEPENDS
       "libc6 (>= ${libc})" "libjansson4 (>= ${JANSSON_VERSION})" libsmartcols1 libsystemd0 passwd)
if(TARGET colld-link)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openmpi-bin)
endif()
if(TARGET colld-gpu)
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libstdc++6")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libnccl2)
endif()
include(CPack)

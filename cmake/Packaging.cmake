# What `cmake --install` and CPack ship. An install has the shape of the build tree, and names no
# absolute path, so it can be moved.
include(CMakePackageConfigHelpers)

# A libfabric built from source loads every plugin in /usr/local/lib/libfabric.
if(CMAKE_INSTALL_PREFIX_INITIALIZED_TO_DEFAULT)
  set(CMAKE_INSTALL_PREFIX /opt/netshm CACHE PATH "Where to install" FORCE)
endif()
option(NETSHM_INSTALL_AS_DEFAULT "Allow an install into libfabric's own provider folder" OFF)
if(NOT NETSHM_INSTALL_AS_DEFAULT)
  configure_file(cmake/InstallGuard.cmake.in InstallGuard.cmake @ONLY)
  install(SCRIPT ${PROJECT_BINARY_DIR}/InstallGuard.cmake)
endif()

# The extension headers, under the name that they have once installed.
add_library(netshm_headers INTERFACE)
add_library(netshm::headers ALIAS netshm_headers)
target_link_libraries(netshm_headers INTERFACE PkgConfig::FABRIC)

install(TARGETS netshm netshm-intel LIBRARY DESTINATION lib)
install(TARGETS net-fi shm-fi LIBRARY DESTINATION lib/libfabric)
install(TARGETS netshm-fi LIBRARY DESTINATION lib/libfabric-netshm)
install(TARGETS tcp-fi rxm-fi LIBRARY DESTINATION lib/libfabric-tcp)
install(TARGETS netshm_tool RUNTIME DESTINATION bin)
install(DIRECTORY include/netshm DESTINATION include)
foreach(section 1 7)
  file(GLOB pages CONFIGURE_DEPENDS docs/man/*.${section})
  install(FILES ${pages} DESTINATION share/man/man${section})
endforeach()
install(FILES CHANGELOG.md DESTINATION share/doc/netshm)
install(FILES LICENSE DESTINATION share/doc/netshm RENAME copyright)

configure_file(cmake/netshm.pc.in netshm.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/netshm.pc DESTINATION lib/pkgconfig)
write_basic_package_version_file(netshm-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/netshm-config.cmake ${PROJECT_BINARY_DIR}/netshm-config-version.cmake
        DESTINATION lib/cmake/netshm)

configure_file(cmake/modulefile.in modulefile @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/modulefile DESTINATION share/modulefiles/netshm
        RENAME ${PROJECT_VERSION})

if(NETSHM_PORTABLE)
  set(CPACK_GENERATOR RPM TGZ)
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  # Those of the libraries that are linked in, where scripts/package has put them.
  install(DIRECTORY ${PROJECT_BINARY_DIR}/borrowed/licenses DESTINATION share/doc/netshm OPTIONAL)
else()
  set(CPACK_GENERATOR DEB TGZ)
endif()
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/PackagePrefix.cmake)
set(CPACK_PACKAGE_CONTACT "The netshm project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_PACKAGE_DESCRIPTION "Start a job with `netshm run -- mpirun ...`. See netshm(1).")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE MIT)
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RPM_PACKAGE_RELOCATABLE ON)
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /opt)
# Its libraries are private, and its two package files are on no search path.
set(CPACK_RPM_SPEC_MORE_DEFINE "%global __provides_exclude_from ^/opt/.*$
%global __requires_exclude ^(libnetshm|pkgconfig|/usr/bin/pkg-config)
%global _build_id_links none")
include(CPack)

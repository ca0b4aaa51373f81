# CPack reads this for each kind of package. The RPM keeps out of /usr, whose lib is for 32 bits there.
if(CPACK_GENERATOR STREQUAL RPM)
  set(CPACK_PACKAGING_INSTALL_PREFIX /opt/netshm)
endif()

# The install component "server", and its .deb and tarball.

include(GNUInstallDirs)
install(TARGETS weft COMPONENT server)
install(DIRECTORY proto/ DESTINATION ${CMAKE_INSTALL_DATADIR}/weft/proto COMPONENT server
        FILES_MATCHING PATTERN *.proto)
install(FILES examples/service-config.json deploy/helm/weft/files/alerts.yaml
              deploy/helm/weft/files/dashboard.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/weft COMPONENT server)
install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weft COMPONENT server)
install(FILES ${WEFT_XGRAMMAR_DIR}/LICENSE ${WEFT_XGRAMMAR_DIR}/NOTICE
        DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weft/xgrammar COMPONENT server)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weft COMPONENT server)

if(WEFT_HAVE_CUDA)
  set(CPACK_PACKAGE_NAME weft)
else()
  set(CPACK_PACKAGE_NAME weft-cpu)
  set(CPACK_DEBIAN_PACKAGE_PROVIDES weft)
  set(CPACK_DEBIAN_PACKAGE_CONFLICTS weft)
endif()
# The binary links the libraries of the system that built it, so the name says which.
cmake_host_system_information(RESULT system QUERY DISTRIB_ID)
cmake_host_system_information(RESULT release QUERY DISTRIB_VERSION_ID)
set(CPACK_PACKAGE_FILE_NAME
    ${CPACK_PACKAGE_NAME}-${PROJECT_VERSION}-${system}${release}-${CMAKE_SYSTEM_PROCESSOR})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} ${PROJECT_NAME} server /)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Weft maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference server for quantized language models")
set(CPACK_PACKAGE_DESCRIPTION "Serves a Hugging Face checkpoint over gRPC and HTTP.")
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
include(CPack)

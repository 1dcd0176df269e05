# What is installed. `make install` takes the components "system", "mpi" and "cuda"; the first two
# are also a .deb each. The wheel takes "python". Every path in them is relative, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(summary "Quantizes ONNX, PyTorch and TFLite models for edge NPUs")
set(made ${PROJECT_BINARY_DIR}/packaging)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME system)

install(TARGETS quantry)
install(TARGETS quantry_shared EXPORT quantry INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/quantry TYPE INCLUDE)
install(FILES LICENSE TYPE DOC RENAME copyright)

set(CPACK_COMPONENTS_ALL system)
if(TARGET quantry-mpi)
  install(TARGETS quantry-mpi DESTINATION ${CMAKE_INSTALL_LIBDIR}/quantry COMPONENT mpi)
  list(APPEND CPACK_COMPONENTS_ALL mpi)
endif()
if(TARGET quantry-cuda)
  install(TARGETS quantry-cuda DESTINATION ${CMAKE_INSTALL_LIBDIR}/quantry COMPONENT cuda)
  set_property(TARGET quantry-cuda PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
endif()
set_property(TARGET quantry PROPERTY INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR}/quantry)
set_property(TARGET quantry_shared PROPERTY INSTALL_RPATH $ORIGIN/quantry)

install(EXPORT quantry NAMESPACE quantry:: FILE quantry-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/quantry)
write_basic_package_version_file(${made}/quantry-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${made}/quantry-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/quantry)

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
           OUTPUT_VARIABLE prefix_from_pkgconfig)
configure_file(packaging/quantry.pc.in ${made}/quantry.pc @ONLY)
install(FILES ${made}/quantry.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES packaging/quantry.bash RENAME quantry
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
foreach(folder site-functions vendor-completions) # Debian's zsh reads only the second under /usr
  install(FILES packaging/quantry.zsh RENAME _quantry
          DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/${folder})
endforeach()

# The command writes its own manual, which a cross build could not run.
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(TARGET quantry POST_BUILD COMMAND quantry --manual > ${made}/quantry.1)
  install(FILES ${made}/quantry.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

# A wheel holds no links, so the library goes in under one name.
set(into_wheel DESTINATION quantry COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY python/quantry/ ${into_wheel} PATTERN __pycache__ EXCLUDE)
install(TARGETS quantry RUNTIME ${into_wheel})
install(PROGRAMS $<TARGET_FILE:quantry_shared> RENAME libquantry.so ${into_wheel})
if(SKBUILD AND TARGET quantry-cuda) # NVIDIA's own wheels hold the libraries that it needs
  install(TARGETS quantry-cuda LIBRARY ${into_wheel})
  set_property(TARGET quantry PROPERTY INSTALL_RPATH $ORIGIN)
  set_target_properties(quantry-cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF INSTALL_RPATH
                        "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cudnn/lib")
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_SYSTEM_PACKAGE_NAME quantry)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${summary})
set(CPACK_DEBIAN_SYSTEM_DESCRIPTION "The quantry command, and its C library with the headers.")
set(CPACK_DEBIAN_MPI_DESCRIPTION "Lets `mpirun quantry qat` train on several machines.")
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "quantry (= ${PROJECT_VERSION})")
set(CPACK_PACKAGE_CONTACT "The Quantry authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
include(CPack)

# The command. It sees the public header and nothing else, and has the library linked in, so that
# it is one file that starts at once.
file(GLOB cli_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_executable(quantry ${cli_sources})
target_include_directories(quantry PRIVATE include)
target_link_libraries(quantry PRIVATE $<LINK_ONLY:quantry_core> ${CMAKE_DL_LIBS})

# Where MPI is installed, a module that the command loads under mpirun.
if(NOT CMAKE_CROSSCOMPILING AND NOT SKBUILD)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(MPI_C_FOUND)
  add_library(quantry-mpi MODULE ${CMAKE_CURRENT_LIST_DIR}/mpi/module.c)
  target_include_directories(quantry-mpi PRIVATE include)
  target_link_libraries(quantry-mpi PRIVATE MPI::MPI_C)
  add_dependencies(quantry quantry-mpi)
endif()
set_target_properties(quantry quantry_shared PROPERTIES BUILD_RPATH $ORIGIN) # for the modules

include(packaging/install.cmake)

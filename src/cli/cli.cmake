# The command. It sees the public header and nothing else, and has the library linked in, so that
# it is one file that starts at once.
file(GLOB cli_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_executable(quantry ${cli_sources})
target_include_directories(quantry PRIVATE include)
target_link_libraries(quantry PRIVATE $<LINK_ONLY:quantry_core>)

include(packaging/install.cmake)

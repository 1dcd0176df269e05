set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/commands.c APPEND
             PROPERTY COMPILE_DEFINITIONS QUANTRY_VERSION="${PROJECT_VERSION}")

# libquantry.so is made of the same objects. All but the functions of quantry.h are hidden, and its
# SOVERSION changes only when one of those does.
add_library(quantry_shared SHARED $<TARGET_OBJECTS:quantry_core>)
target_link_libraries(quantry_shared PRIVATE quantry_core)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(quantry_shared PRIVATE LINKER:--version-script=${exports})
set_target_properties(quantry_shared PROPERTIES OUTPUT_NAME quantry EXPORT_NAME quantry
                      LINK_DEPENDS ${exports} VERSION ${PROJECT_VERSION} SOVERSION 0)

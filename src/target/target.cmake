# Builds every file of targets/ into the library, as the rows of the table in builtin.c.
file(GLOB_RECURSE target_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/targets
     ${PROJECT_SOURCE_DIR}/targets/*.yaml)
set(target_rows "")
foreach(file ${target_files})
  string(REGEX REPLACE "\\.yaml$" "" name ${file})
  quantry_embed(${PROJECT_SOURCE_DIR}/targets/${file} targets/${name}.inc)
  string(APPEND target_rows
         "{\"${name}\", (const unsigned char[]){\n#include \"targets/${name}.inc\"\n}},\n")
endforeach()
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/generated/target_files.inc CONTENT "${target_rows}")

# quantry_embed(FILE OUTPUT) writes FILE's bytes, and a NUL, to generated/OUTPUT as the items of a C
# initializer: static const unsigned char text[] = {
#              #include "OUTPUT"
#              };
function(quantry_embed file output)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," items "${hex}")
  file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/generated/${output} CONTENT "${items}0\n")
endfunction()

# The HTML report's markup, style and script are built into the library.
foreach(part page.html page.css draw.js error.js graph.js origin.js page.js)
  quantry_embed(${CMAKE_CURRENT_LIST_DIR}/page/${part} report/${part}.inc)
endforeach()
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/json.c APPEND
             PROPERTY COMPILE_DEFINITIONS QUANTRY_VERSION="${PROJECT_VERSION}")

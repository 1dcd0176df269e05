# Pictures and spreadsheets.
pkg_check_modules(PICTURES REQUIRED IMPORTED_TARGET libjpeg libpng)
find_library(CSV_LIBRARY csv REQUIRED)
target_link_libraries(quantry_core PUBLIC PkgConfig::PICTURES ${CSV_LIBRARY})

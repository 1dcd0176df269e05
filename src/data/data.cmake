# Pictures, sound and spreadsheets.
pkg_check_modules(MEDIA REQUIRED IMPORTED_TARGET libjpeg libpng sndfile)
find_library(CSV_LIBRARY csv REQUIRED)
target_link_libraries(quantry_core PUBLIC PkgConfig::MEDIA ${CSV_LIBRARY})

# The C form of onnx.proto, and the library that packs and unpacks it.
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)

set(stem ${CMAKE_BINARY_DIR}/generated/onnx.pb-c)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${stem}.c ${stem}.h
  COMMAND ${PROTOC_C} --c_out=${CMAKE_BINARY_DIR}/generated onnx.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_LIST_DIR}
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/onnx.proto)
target_sources(quantry_core PRIVATE ${stem}.c)
target_link_libraries(quantry_core PUBLIC PkgConfig::PROTOBUF_C)
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/write.c APPEND
             PROPERTY COMPILE_DEFINITIONS QY_PRODUCER_VERSION="${PROJECT_VERSION}")

# Each tests/ROOM/test_NAME.c is a cmocka program, ROOM_NAME; each tests/fuzz/fuzz_NAME.c a fuzzer.
enable_testing()
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support CONFIGURE_DEPENDS tests/support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC tests)
target_link_libraries(test_support PUBLIC quantry_core PkgConfig::CMOCKA)

file(GLOB_RECURSE tests CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests tests/test_*.c)
foreach(test ${tests})
  string(REGEX REPLACE "/test_(.*)\\.c$" "_\\1" name ${test})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} tests/${test})
  target_link_libraries(${name} test_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  if(name MATCHES "^(run|train)_") # again, on the backend that behaves like a GPU
    add_test(NAME ${name}_deferred COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name}_deferred PROPERTIES ENVIRONMENT QUANTRY_BACKEND=deferred)
  endif()
endforeach()

# The CUDA module's kernels, compiled for the host. On a GPU, `make test-cuda` takes the real module.
if(NOT CMAKE_CROSSCOMPILING)
  enable_language(CXX)
  add_library(twin MODULE tests/backend/twin.cpp)
  target_link_libraries(twin PRIVATE quantry_core)
  target_compile_options(twin PRIVATE ${OpenMP_C_FLAGS})
  if(QUANTRY_SANITIZE) # a C program loads it, and lacks the runtime of these two checks
    target_compile_options(twin PRIVATE -fno-sanitize=function,vptr)
  endif()
  set_target_properties(twin PROPERTIES CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden
                        OUTPUT_NAME quantry-cuda LIBRARY_OUTPUT_DIRECTORY twin)
  add_dependencies(backend_cuda twin)
endif()
if(MPI_C_FOUND)
  add_library(twin_nccl MODULE tests/backend/twin_nccl.c)
  target_link_libraries(twin_nccl PRIVATE MPI::MPI_C)
  target_compile_options(twin_nccl PRIVATE -Wno-missing-prototypes)
  set_target_properties(twin_nccl PROPERTIES OUTPUT_NAME nccl SUFFIX .so.2 C_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY twin)
endif()
set_tests_properties(backend_cuda PROPERTIES DISABLED ${CMAKE_CROSSCOMPILING}
                     ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/twin)

file(GLOB fuzzers CONFIGURE_DEPENDS tests/fuzz/fuzz_*.c)
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  if(QUANTRY_SANITIZE)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source}) # so that the compiler and the linter still see it
  endif()
  target_link_libraries(${name} test_support)
endforeach()

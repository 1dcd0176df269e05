cmake_minimum_required(VERSION 3.20)
project(quantry VERSION 0.1.0 LANGUAGES C)

option(QUANTRY_TESTS "Build the C tests" OFF)
option(QUANTRY_WERROR "Treat warnings as errors" OFF)
option(QUANTRY_SANITIZE "Build under ASan and UBSan, with the fuzzers (needs Clang)" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O3") # assertions stay on
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_DEFAULT_SOURCE _XOPEN_SOURCE=700)
set(on_host -Wall -Wextra -Wshadow -Wvla -Wno-missing-field-initializers -fno-math-errno
            -fno-trapping-math $<$<BOOL:${QUANTRY_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${on_host}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
# Clang says so when it leaves an `omp simd` loop scalar, as it must under the sanitizers.
add_compile_options($<$<COMPILE_LANG_AND_ID:C,Clang>:-Wno-pass-failed>
                    $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed>)
if(QUANTRY_SANITIZE)
  add_compile_options(-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link
                      -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET libzip zlib jansson yaml-0.1)

# Everything below the command, with its internal headers in view. Tests link against this.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/cli/")
add_library(quantry_core STATIC ${sources})
target_include_directories(quantry_core PUBLIC include src)
target_include_directories(quantry_core SYSTEM PUBLIC ${CMAKE_BINARY_DIR}/generated)
target_link_libraries(quantry_core PUBLIC PkgConfig::LIBS OpenMP::OpenMP_C Threads::Threads m
                                          ${CMAKE_DL_LIBS})

include(cmake/embed.cmake)

# A folder that needs more (a library, generated code, a program) says so in a file beside its code.
file(GLOB_RECURSE parts CONFIGURE_DEPENDS src/*.cmake)
foreach(part ${parts})
  include(${part})
endforeach()

if(QUANTRY_TESTS)
  include(cmake/tests.cmake)
endif()

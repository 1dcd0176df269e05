# oneDNN, and the flags of the files that are compiled for one instruction set each.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
target_include_directories(quantry_core SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(quantry_core PUBLIC ${DNNL_LIBRARY})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/backend/cpu/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(src/backend/cpu/avx512.c PROPERTIES COMPILE_OPTIONS
                              "-mavx512f;-mavx512dq;-mavx512bw;-mavx512vl;-mfma")
endif()

# Wider vectors than the CPU has are slow to optimise, and a test need not be fast.
set_source_files_properties(tests/support/wide_kernels.c PROPERTIES COMPILE_OPTIONS "-O1;-Wno-psabi")

# Unrolled kernels take minutes to compile under UBSan and a fuzzer's coverage, so they get ASan alone.
if(QUANTRY_SANITIZE)
  set_property(SOURCE src/backend/cpu/avx2.c src/backend/cpu/avx512.c src/backend/cpu/neon.c
                      src/backend/cpu/portable.c tests/support/wide_kernels.c
               APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=undefined,fuzzer-no-link)
endif()

# Where nvcc, cuBLAS and cuDNN are installed, the module that `--device cuda` loads.
option(QUANTRY_CUDA "Build the CUDA module if its tools are found" ON)
if(NOT QUANTRY_CUDA OR QUANTRY_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()
find_package(CUDAToolkit 12 QUIET)
find_path(CUDNN_INCLUDE cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT TARGET CUDA::cublasLt OR NOT CUDNN_INCLUDE OR NOT CUDNN_LIBRARY)
  return()
endif()

# Ampere's code, and its PTX for the driver to compile for anything newer.
set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "The GPUs to compile for")
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
enable_language(CUDA)
add_library(quantry-cuda MODULE ${CMAKE_CURRENT_LIST_DIR}/module.cu)
set_target_properties(quantry-cuda PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
target_include_directories(quantry-cuda SYSTEM PRIVATE ${CUDNN_INCLUDE})
# Without fused multiply-adds, scales come out as on the CPU.
target_compile_options(quantry-cuda PRIVATE --extended-lambda --fmad=false
                       $<$<BOOL:${QUANTRY_WERROR}>:--Werror=all-warnings>)
# It takes a few plain functions from the library, and must not depend on what the rest needs.
target_include_directories(quantry-cuda PRIVATE include src)
target_link_libraries(quantry-cuda PRIVATE $<TARGET_FILE:quantry_core> CUDA::cublasLt ${CUDNN_LIBRARY})
target_link_options(quantry-cuda PRIVATE LINKER:--gc-sections LINKER:--no-undefined)
add_dependencies(quantry-cuda quantry_core)

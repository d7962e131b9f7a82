# Finds the CUDA toolkit and NCCL's header, and sets ROUNDEL_HAS_CUDA and ROUNDEL_CUDA_VERSION.
set(ROUNDEL_CUDA AUTO CACHE STRING "GPU support: ON, OFF, or AUTO for wherever a CUDA toolkit is found")
set(ROUNDEL_HAS_CUDA OFF)

function(roundel_go_without_cuda reason)
  if(ROUNDEL_CUDA STREQUAL ON)
    message(FATAL_ERROR "Roundel: ROUNDEL_CUDA is ON, but ${reason}")
  endif()
  message(STATUS "Roundel: this build runs collectives on the CPU only, since ${reason}")
endfunction()

if(NOT ROUNDEL_CUDA)
  roundel_go_without_cuda("ROUNDEL_CUDA is OFF")
  return()
endif()

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ${PROJECT_SOURCE_DIR}/.venv/cuda ENV CUDAToolkit_ROOT ENV CUDA_HOME
             PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  roundel_go_without_cuda("there is no nvcc; put it on the PATH, set CUDA_HOME, or run scripts/setup --cuda")
  return()
endif()
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_says)
string(REGEX MATCH ", V([0-9.]+)" found "${nvcc_says}")
set(nvcc_version "${CMAKE_MATCH_1}")
if(NOT nvcc_version VERSION_GREATER_EQUAL 12.2)
  roundel_go_without_cuda("${CMAKE_CUDA_COMPILER} is version ${nvcc_version}; install 12.2 or later")
  return()
endif()

cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH nvcc_folder)
find_path(ROUNDEL_NCCL_INCLUDE nccl.h HINTS ENV NCCL_HOME ${nvcc_folder}/.. PATH_SUFFIXES include)
if(NOT ROUNDEL_NCCL_INCLUDE)
  roundel_go_without_cuda("there is no nccl.h; install NCCL's development files, or set NCCL_HOME")
  return()
endif()

# Code for a GPU also runs on later ones of its major number, and the PTX serves whatever comes next.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90)
  if(nvcc_version VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120)
  endif()
endif()

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
# Each target names its runtime, since the tests put a stand-in in its place.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
if(ROUNDEL_CCACHE AND NOT DEFINED CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${ROUNDEL_CACHED})
endif()
enable_language(CUDA)

find_library(ROUNDEL_CUDART libcudart_static.a HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${nvcc_folder}/../lib REQUIRED)
add_library(roundel_cuda_headers INTERFACE)
target_include_directories(roundel_cuda_headers SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${ROUNDEL_NCCL_INCLUDE})
add_library(roundel_cudart INTERFACE)
target_link_libraries(roundel_cudart INTERFACE ${ROUNDEL_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)

set(ROUNDEL_HAS_CUDA ON)
set(ROUNDEL_CUDA_VERSION ${nvcc_version})
message(STATUS "Roundel: GPU collectives with CUDA ${nvcc_version}, for ${CMAKE_CUDA_ARCHITECTURES}")

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

find_program(ROUNDEL_CCACHE ccache)
# So that a build in another checkout, in an image or for a wheel finds what this one has compiled.
set(ROUNDEL_CACHED env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_SLOPPINESS=locale ${ROUNDEL_CCACHE})
if(ROUNDEL_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER ${ROUNDEL_CACHED})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${ROUNDEL_CACHED})
endif()

# GCC 12 reports -Wrestrict inside std::string's own operator+.
set(options -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
# With fewer garbage collections, it compiles an eighth faster in a fifth more memory.
list(APPEND options $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>)
if(ROUNDEL_WARNINGS_AS_ERRORS)
  list(APPEND options -Werror)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${options}>")

set(ROUNDEL_IS_OPTIMISED $<CONFIG:Release>)
if(ROUNDEL_SANITIZE)
  set(ROUNDEL_IS_OPTIMISED 0)
  # A target with the property ROUNDEL_UNINSTRUMENTED is compiled as in the release build, so the compiler's cache has it.
  set(wanted $<NOT:$<BOOL:$<TARGET_PROPERTY:ROUNDEL_UNINSTRUMENTED>>>)
  # Instrumented code draws false warnings.
  set(options -w -O1 -g1 -fsanitize=${ROUNDEL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<AND:$<COMPILE_LANGUAGE:C,CXX>,${wanted}>:${options}>")
  add_link_options(-fsanitize=${ROUNDEL_SANITIZE})
endif()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

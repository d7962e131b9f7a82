# With ROUNDEL_MANYLINUX, everything is compiled as usual, but linked with the glibc 2.28 and the C++ library of that
# conda environment. A symbol that they lack then fails the link, and not a user's job.
set(ROUNDEL_MANYLINUX "" CACHE PATH "For scripts/wheel: an environment made from requirements/manylinux.txt")
# Other builds have the target too, so that the linters see it.
add_library(roundel_glibc_compat STATIC EXCLUDE_FROM_ALL python/manylinux/glibc_compat.c
                                                         python/manylinux/resolver_compat.c)
if(NOT ROUNDEL_MANYLINUX)
  return()
endif()

file(GLOB sysroot ${ROUNDEL_MANYLINUX}/*-conda-linux-gnu/sysroot)
file(GLOB gcc_libraries ${ROUNDEL_MANYLINUX}/lib/gcc/*-conda-linux-gnu/12.*)
if(NOT sysroot OR NOT gcc_libraries OR NOT CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
  message(FATAL_ERROR "Roundel: ROUNDEL_MANYLINUX needs GCC 12, and what `scripts/setup wheel` installs")
endif()
add_link_options(--sysroot=${sysroot} -B${gcc_libraries} -B${sysroot}/usr/lib64 -B${sysroot}/lib64
                 LINKER:-rpath-link=${ROUNDEL_MANYLINUX}/lib)
string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,-z,defs")
# A shared OpenSSL would need the glibc of the machine that built it.
set(OPENSSL_USE_STATIC_LIBS ON)

link_libraries($<BUILD_INTERFACE:roundel_glibc_compat>)
# These come last of all, after the archives of gRPC. Before glibc 2.34 the others are not part of libc.
string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " libroundel_glibc_compat.a -lpthread -ldl -lresolv -lrt")

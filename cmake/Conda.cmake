# The toolchain file for .venv/conda. It keeps the system's libraries out, which are built for another glibc.
cmake_path(SET conda NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.venv/conda)
set(CMAKE_C_COMPILER ${conda}/bin/cc)
set(CMAKE_CXX_COMPILER ${conda}/bin/c++)
set(CMAKE_CUDA_HOST_COMPILER ${conda}/bin/g++)
list(PREPEND CMAKE_PREFIX_PATH ${conda})
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(ENV{PKG_CONFIG_LIBDIR} ${conda}/lib/pkgconfig:${conda}/share/pkgconfig)
add_link_options(LINKER:-rpath,${conda}/lib,-rpath-link,${conda}/lib,--enable-new-dtags)

# The extension module. In a wheel, it and the programs are installed into the package. Otherwise build/python becomes
# a folder of the packages, made of links to the sources.
if(NOT SKBUILD)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT nanobind_ROOT)
    message(STATUS "Roundel: there is no nanobind in .venv, so the Python package is left out; scripts/setup adds it")
    return()
  endif()
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# With nanobind's back end in a package of its own, one module serves every Python from 3.10 on.
file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(_native BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
roundel_unify(native ${sources})
target_link_libraries(_native PRIVATE Roundel::roundel Threads::Threads)
set(nccl_version 0)
if(ROUNDEL_HAS_CUDA)
  file(STRINGS ${ROUNDEL_NCCL_INCLUDE}/nccl.h nccl_version REGEX "^#define NCCL_VERSION_CODE ")
  string(REGEX MATCH "[0-9]+" nccl_version "${nccl_version}")
endif()
set_source_files_properties(native/module.cc PROPERTIES COMPILE_DEFINITIONS ROUNDEL_NCCL_VERSION=${nccl_version})

if(SKBUILD)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS _native LIBRARY DESTINATION . COMPONENT wheel)
  install(TARGETS roundel LIBRARY COMPONENT wheel NAMELINK_SKIP)
  install(TARGETS roundel_command roundel-bench RUNTIME COMPONENT wheel)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/include/roundel TYPE INCLUDE COMPONENT wheel)
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/roundel)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     horovod lightning_horovod roundel/[a-z]* roundel/_*.py*)
foreach(part ${parts})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${part} ${CMAKE_CURRENT_BINARY_DIR}/${part} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)

# PyTorch finds the back end by the package's entry points.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/pyproject.toml)
file(READ ${PROJECT_SOURCE_DIR}/pyproject.toml project)
string(REGEX MATCHALL "\\[project.entry-points[^\n]*\n[^\n]*\n" tables "${project}")
string(REGEX REPLACE "project.entry-points.|[\";]" "" entry_points "${tables}")
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/roundel_checkout-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: roundel-checkout\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "${entry_points}")

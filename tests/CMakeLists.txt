find_package(Catch2 2.13 REQUIRED)
include(Catch)

# Tests gain nothing from optimisation, and Catch2's macros are slow to optimise.
add_compile_options(-O0)

add_library(roundel_test_main STATIC main.cc)
target_link_libraries(roundel_test_main PUBLIC Catch2::Catch2)
target_compile_definitions(roundel_test_main PUBLIC CATCH_CONFIG_FAST_COMPILE)
set_target_properties(roundel_test_main PROPERTIES ROUNDEL_UNINSTRUMENTED ON)

# Working out the expected results takes most of the tests' time.
add_library(roundel_test_reference STATIC support/reference.cc)
target_include_directories(roundel_test_reference PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(roundel_test_reference PUBLIC roundel_collectives)
target_compile_options(roundel_test_reference PRIVATE -O2 -ffp-contract=off)
set_target_properties(roundel_test_reference PROPERTIES ROUNDEL_UNINSTRUMENTED ON)

add_library(roundel_test_support STATIC support/cluster.cc)
target_link_libraries(roundel_test_support PUBLIC roundel_test_reference roundel_test_main)

# Makes tests/<folder>/**.cc one Catch2 program, which links the given targets.
function(roundel_add_unit_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_tests ${sources})
  roundel_unify(${folder} ${sources})
  target_link_libraries(${folder}_tests PRIVATE roundel_test_main ${ARGN})
  target_include_directories(${folder}_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/..)
  set_target_properties(${folder}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  catch_discover_tests(${folder}_tests TEST_PREFIX "${folder}: ")
endfunction()

roundel_add_unit_tests(common roundel_common)
roundel_add_unit_tests(collectives roundel_test_support roundel_simulator)
roundel_add_unit_tests(runtime roundel_runtime roundel_test_support)
if(ROUNDEL_BUILD_LAUNCHER)
  roundel_add_unit_tests(control roundel_control)
  roundel_add_unit_tests(agent roundel_agent)
  roundel_add_unit_tests(launcher roundel_launcher_cli)
  set_target_properties(control_tests agent_tests launcher_tests PROPERTIES ROUNDEL_UNINSTRUMENTED ON)
endif()

if(ROUNDEL_BUILD_LAUNCHER)
  set(launcher $<TARGET_FILE:roundel_command>)
else()
  set(ROUNDEL_LAUNCHER ${PROJECT_SOURCE_DIR}/build/bin/roundel CACHE FILEPATH "The launcher for tests in a build that has none")
  set(launcher ${ROUNDEL_LAUNCHER})
endif()

# The start of a command line that runs a job on local hosts. A layout such as 3+1 gives their slots.
function(roundel_launch_command result layout)
  math(EXPR workers ${layout})
  string(REPLACE "+" ";" slots ${layout})
  set(hosts)
  foreach(count ${slots})
    list(LENGTH hosts before)
    math(EXPR number "${before} + 1")
    list(APPEND hosts 127.0.0.${number}:${count})
  endforeach()
  list(JOIN hosts "," hosts)
  set(${result} ${launcher} run -np ${workers} -H ${hosts} PARENT_SCOPE)
endfunction()

add_subdirectory(conformance)
if(ROUNDEL_HAS_CUDA)
  add_subdirectory(stand_in)
  add_subdirectory(gpu)
endif()
add_subdirectory(fuzz)

# The rest serves the system tests.
if(NOT ROUNDEL_BUILD_LAUNCHER)
  return()
endif()
add_subdirectory(nvml)

# Programs that the system tests launch: one per file.
file(GLOB workers CONFIGURE_DEPENDS system/workers/*.cc system/workers/*.c)
foreach(source ${workers})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE Roundel::roundel Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin
                                           ROUNDEL_UNINSTRUMENTED ON)
endforeach()

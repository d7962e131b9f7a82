# build/bench/time_<library>: the same compiled timing loop, linked with one back end each.
set(sources timing/allreduce.cc timing/common_clock.cc timing/core_probe.cc timing/main.cc timing/ramp.cc
            timing/resident_memory.cc timing/shared_memory.cc timing/timing_loop.cc timing/transfers.cc)
add_library(timing_loop OBJECT ${sources})
roundel_unify(timing ${sources})
target_link_libraries(timing_loop PRIVATE roundel_common)
# Vectorises the filling and checking of buffers, which is not timed but takes time.
target_compile_options(timing_loop PRIVATE -O3)

add_executable(numbered_lines output/numbered_lines.cc)
set_target_properties(numbered_lines PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(elastic_steps elastic/elastic_steps.cc)
target_link_libraries(elastic_steps PRIVATE Roundel::roundel)
set_target_properties(elastic_steps PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_custom_target(timing_programs)
add_dependencies(timing_programs numbered_lines elastic_steps)

find_package(Threads REQUIRED)
foreach(program delay_line probe_links)
  add_executable(${program} network/${program}.cc)
  target_link_libraries(${program} PRIVATE roundel_common Threads::Threads)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(timing_programs ${program})
endforeach()

add_library(mpich_yield MODULE timing/mpich_yield.cc)
target_link_libraries(mpich_yield PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(mpich_yield PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(timing_programs mpich_yield)

if(ROUNDEL_BUILD_LAUNCHER)
  add_executable(rescale_cost elastic/rescale_cost.cc)
  target_link_libraries(rescale_cost PRIVATE roundel_launcher_membership)
  set_target_properties(rescale_cost PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(timing_programs rescale_cost)

  add_executable(formation_cost elastic/formation_cost.cc elastic/stand_in_agents.cc)
  roundel_unify(formation elastic/formation_cost.cc elastic/stand_in_agents.cc)
  target_link_libraries(formation_cost PRIVATE roundel_launcher_agents)
  set_target_properties(formation_cost PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

function(roundel_add_timing_program library backend dependency)
  add_executable(time_${library} timing/${backend})
  target_link_libraries(time_${library} PRIVATE timing_loop ${dependency})
  set_target_properties(time_${library} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(timing_programs time_${library})
endfunction()

roundel_add_timing_program(roundel roundel_backend.cc Roundel::roundel)

# FindMPI finds one MPI per build, so each is found through its own pkg-config module.
find_package(PkgConfig QUIET)
function(roundel_add_mpi_timing_program library module)
  if(PkgConfig_FOUND)
    pkg_check_modules(${library} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT ${library}_FOUND)
    message(STATUS "Roundel: no ${library}, so no time_${library}; bench/compare installs it")
    return()
  endif()
  roundel_add_timing_program(${library} mpi_backend.cc PkgConfig::${library})
  target_compile_definitions(time_${library} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endfunction()

roundel_add_mpi_timing_program(openmpi ompi-c)
roundel_add_mpi_timing_program(mpich mpich)

if(ROUNDEL_BUILD_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/bench ${PROJECT_BINARY_DIR}/tests/bench)
endif()

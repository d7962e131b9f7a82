# Each fuzz target as a test that replays its corpus. scripts/fuzz builds the same sources with libFuzzer.
add_library(roundel_fuzz_replay OBJECT replay.cc)

function(roundel_add_fuzz_replay name)
  add_executable(${name}_replay ${name}.cc)
  target_link_libraries(${name}_replay PRIVATE roundel_fuzz_replay ${ARGN})
  set_target_properties(${name}_replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME "fuzz: ${name}" COMMAND ${name}_replay ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
endfunction()

roundel_add_fuzz_replay(to_worker roundel_runtime)
if(ROUNDEL_BUILD_LAUNCHER)
  roundel_add_fuzz_replay(from_worker roundel_agent)
  roundel_add_fuzz_replay(hostfile roundel_launcher_hosts)
endif()

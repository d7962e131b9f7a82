# One suite, on the public API, which every worker of a real job runs: once for each layout of workers on hosts.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(conformance_cases OBJECT ${sources})
roundel_unify(cases ${sources})
target_link_libraries(conformance_cases PUBLIC Roundel::roundel roundel_test_support)
add_executable(conformance)
target_link_libraries(conformance PRIVATE conformance_cases)
set_target_properties(conformance PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_test(NAME "conformance: no launcher" COMMAND conformance)
foreach(layout 1 2 3 5 1+1 1+1+1 2+2 3+1+2)
  roundel_launch_command(launch ${layout})
  add_test(NAME "conformance: ${layout}" COMMAND ${launch} $<TARGET_FILE:conformance> --abort)
endforeach()
foreach(layout 3 1+1+1)
  roundel_launch_command(launch ${layout})
  add_test(NAME "conformance: ${layout}, with signals" COMMAND ${launch} $<TARGET_FILE:conformance> --abort [signals])
endforeach()

# Many hosts, one more than a power of two, and many ranks on one host.
# Cases with the tag [wide] take other paths with so many.
string(REPEAT "1+" 16 sixteen)
function(roundel_add_large_layout name layout)
  roundel_launch_command(launch ${layout})
  set(command ${launch} $<TARGET_FILE:conformance> --abort)
  add_test(NAME "conformance: ${name}" COMMAND ${command})
  # The whole is slow there, and left to `scripts/test long`.
  if(ROUNDEL_SANITIZE)
    add_test(NAME "conformance: ${name}, in part" COMMAND ${command} [wide])
  endif()
endfunction()
roundel_add_large_layout("17 hosts" ${sixteen}1)
roundel_add_large_layout(32 32)

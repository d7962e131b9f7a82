# Every shared library costs each launch a load and its relocations, twice: in the launcher and in the agent.
find_library(ROUNDEL_YAML_LIBRARY NAMES libyaml-cpp.a yaml-cpp REQUIRED)
find_path(ROUNDEL_YAML_INCLUDE yaml-cpp/yaml.h REQUIRED)
find_package(CLI11 2.1 REQUIRED)

# Each part may include only the parts listed after its name, and what those may include.
function(roundel_add_launcher_part part)
  roundel_add_folder(PART ${part})
  list(TRANSFORM ARGN PREPEND roundel_launcher_)
  target_link_libraries(roundel_launcher_${part} PUBLIC ${ARGN} roundel_control roundel_proto)
  target_include_directories(roundel_launcher_${part} SYSTEM PRIVATE ${ROUNDEL_YAML_INCLUDE})
endfunction()

roundel_add_launcher_part(text)
roundel_add_launcher_part(hosts text)
roundel_add_launcher_part(membership hosts)
roundel_add_launcher_part(agents membership)
roundel_add_launcher_part(discovery hosts)
roundel_add_launcher_part(output text)
roundel_add_launcher_part(status membership)
roundel_add_launcher_part(checkpoints text)
roundel_add_launcher_part(pod_gc text)
roundel_add_launcher_part(doctor agents)
roundel_add_launcher_part(job agents discovery output status)
roundel_add_launcher_part(cli job doctor checkpoints pod_gc)
target_link_libraries(roundel_launcher_checkpoints PUBLIC roundel_checkpoint)
find_package(OpenSSL REQUIRED)
target_link_libraries(roundel_launcher_pod_gc PRIVATE OpenSSL::SSL)
target_link_libraries(roundel_launcher_text PRIVATE roundel_boost)
target_link_libraries(roundel_launcher_discovery PRIVATE ${ROUNDEL_YAML_LIBRARY} resolv)
target_link_libraries(roundel_launcher_cli PRIVATE roundel_tools CLI11::CLI11 ${ROUNDEL_YAML_LIBRARY})

# `roundel completion` prints these scripts, so that a wheel has them too.
foreach(shell sh zsh fish)
  file(READ cli/completion/roundel.${shell} completion_${shell})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli/completion/roundel.${shell})
endforeach()
configure_file(cli/completion/completion_scripts.h.in completion/completion_scripts.h @ONLY)
target_include_directories(roundel_launcher_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/completion)
install(FILES cli/completion/roundel.sh DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME roundel)
install(FILES cli/completion/roundel.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions RENAME _roundel)
install(FILES cli/completion/roundel.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

add_executable(roundel_command main.cc)
target_link_libraries(roundel_command PRIVATE roundel_launcher_cli roundel_agent)
set_target_properties(roundel_command PROPERTIES OUTPUT_NAME roundel INSTALL_RPATH "")
target_link_options(roundel_command PRIVATE LINKER:--gc-sections,--as-needed)
# Shared libraries of gRPC would load a second C++ library.
if(ROUNDEL_ARCHIVE_grpc AND NOT ROUNDEL_SANITIZE)
  target_link_options(roundel_command PRIVATE -static-libstdc++ -static-libgcc)
endif()

# The same program, which reads the name that it was started under.
set(horovodrun ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/horovodrun)
add_custom_command(TARGET roundel_command POST_BUILD
                   COMMAND ${CMAKE_COMMAND} -E create_symlink roundel ${horovodrun} VERBATIM)
install(TARGETS roundel_command RUNTIME)
install(FILES ${horovodrun} TYPE BIN)

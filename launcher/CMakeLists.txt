# Every shared library costs each launch a load and its relocations, twice: in the launcher and in the agent.
find_library(ROUNDEL_YAML_LIBRARY NAMES libyaml-cpp.a yaml-cpp REQUIRED)
find_path(ROUNDEL_YAML_INCLUDE yaml-cpp/yaml.h REQUIRED)
find_package(CLI11 2.1 REQUIRED)

roundel_add_folder(EXCLUDE "/(main|exposer)\\.cc$")
target_include_directories(roundel_launcher SYSTEM PRIVATE ${ROUNDEL_YAML_INCLUDE})
target_link_libraries(roundel_launcher PUBLIC roundel_control roundel_proto
                                       PRIVATE roundel_tools CLI11::CLI11 ${ROUNDEL_YAML_LIBRARY} resolv
                                               ${CMAKE_DL_LIBS})

# The module behind --metrics-port.
set(exposer_folder ${CMAKE_INSTALL_LIBDIR}/roundel)
file(RELATIVE_PATH exposer_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/roundel/metrics.so)
set_source_files_properties(view/metrics.cc PROPERTIES COMPILE_DEFINITIONS
                            "ROUNDEL_EXPOSER_INSTALLED=\"${exposer_from_bin}\";ROUNDEL_EXPOSER_BUILT=\"../lib/roundel/metrics.so\"")
find_package(PkgConfig REQUIRED)
pkg_check_modules(ROUNDEL_PROMETHEUS IMPORTED_TARGET prometheus-cpp-pull)
if(ROUNDEL_PROMETHEUS_FOUND)
  add_library(roundel_metrics MODULE view/exposer.cc)
  target_include_directories(roundel_metrics PRIVATE ${PROJECT_BINARY_DIR}/views/launcher)
  target_link_libraries(roundel_metrics PRIVATE PkgConfig::ROUNDEL_PROMETHEUS)
  set_target_properties(roundel_metrics PROPERTIES PREFIX "" OUTPUT_NAME metrics
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/roundel)
  install(TARGETS roundel_metrics LIBRARY DESTINATION ${exposer_folder})
else()
  message(STATUS "Roundel: prometheus-cpp was not found, so --metrics-port will not work")
endif()

add_executable(roundel_command main.cc)
target_link_libraries(roundel_command PRIVATE roundel_launcher roundel_agent)
set_target_properties(roundel_command PROPERTIES OUTPUT_NAME roundel INSTALL_RPATH "")
target_link_options(roundel_command PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections,--as-needed)

if(TARGET roundel_metrics)
  add_dependencies(roundel_command roundel_metrics)
endif()

# The same program, which reads the name that it was started under.
set(horovodrun ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/horovodrun)
add_custom_command(TARGET roundel_command POST_BUILD
                   COMMAND ${CMAKE_COMMAND} -E create_symlink roundel ${horovodrun} VERBATIM)
install(TARGETS roundel_command RUNTIME)
install(FILES ${horovodrun} TYPE BIN)

find_package(CLI11 REQUIRED)

roundel_add_folder(EXCLUDE "/main\\.cc$")
target_link_libraries(roundel_launcher PUBLIC roundel_control roundel_proto PRIVATE CLI11::CLI11)
# It runs once, on a few words, and CLI11 is slow to optimise.
set_source_files_properties(command_line.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(roundel_command main.cc)
target_link_libraries(roundel_command PRIVATE roundel_launcher roundel_agent)
set_target_properties(roundel_command PROPERTIES OUTPUT_NAME roundel INSTALL_RPATH "")
# Every shared library costs each launch a load and its relocations, twice: in the launcher and in the agent.
target_link_options(roundel_command PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections,--as-needed)
install(TARGETS roundel_command RUNTIME)

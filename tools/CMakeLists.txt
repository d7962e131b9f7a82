# The library holds the benchmark's options, which `roundel bench` checks before it starts a job. It takes
# constants from the worker library's header, and does not link that library.
roundel_add_folder(EXCLUDE "/(main|pattern|table|trial)\\.cc$")
target_include_directories(roundel_tools PRIVATE $<TARGET_PROPERTY:Roundel::roundel,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(roundel_tools PUBLIC roundel_common)

add_executable(roundel-bench bench/main.cc bench/pattern.cc bench/table.cc bench/trial.cc)
target_link_libraries(roundel-bench PRIVATE Roundel::roundel roundel_tools)
install(TARGETS roundel-bench RUNTIME)

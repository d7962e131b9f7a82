add_executable(roundel-bench bench/element_type.cc bench/main.cc bench/pattern.cc bench/settings.cc bench/table.cc
                             bench/trial.cc)
target_link_libraries(roundel-bench PRIVATE Roundel::roundel roundel_common)
install(TARGETS roundel-bench RUNTIME)

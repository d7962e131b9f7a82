roundel_add_folder()
target_link_libraries(roundel_common PUBLIC Threads::Threads)
target_compile_definitions(roundel_common PUBLIC ROUNDEL_VERSION="${PROJECT_VERSION}")

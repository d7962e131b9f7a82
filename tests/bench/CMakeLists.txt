# build/tests/lib/libsabotage.so, which system tests preload into the timing programs and roundel-bench.
add_library(sabotage MODULE sabotage.cc)
target_link_libraries(sabotage PRIVATE ${CMAKE_DL_LIBS})
# Only the header: the library itself must not come into the MPI programs.
target_include_directories(sabotage PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
set_target_properties(sabotage PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)

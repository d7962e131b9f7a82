find_package(hwy REQUIRED)

roundel_add_folder()
target_link_libraries(roundel_collectives PUBLIC roundel_common)
# Highway's headers are all that is needed of it.
target_include_directories(roundel_collectives SYSTEM PRIVATE $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)

# -O3 vectorises the integer loops. Fused multiply-adds would give different bits on different processors.
set_source_files_properties(kernels/reduce.cc PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;$<$<CONFIG:Release>:-O3>")

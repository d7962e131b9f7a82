find_path(ROUNDEL_XXHASH_INCLUDE xxhash.h REQUIRED)

roundel_add_folder()
target_include_directories(roundel_checkpoint SYSTEM PUBLIC ${ROUNDEL_XXHASH_INCLUDE})
target_link_libraries(roundel_checkpoint PUBLIC roundel_common)

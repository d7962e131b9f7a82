# What launcher and agent share: the event loop, child processes, gRPC streams, keys and the log.
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

# Each of these is the only user of a large library.
roundel_add_folder(APART "/(event_loop|log|rpc)\\.cc$")
# Header-only spdlog spares every launch two shared libraries, and every host their packages.
target_link_libraries(roundel_control PUBLIC roundel_common
                      PRIVATE roundel_grpc roundel_boost OpenSSL::Crypto spdlog::spdlog_header_only)
target_compile_definitions(roundel_control PRIVATE FMT_HEADER_ONLY)
# Without this, Abseil's headers call functions that only its debug builds have.
set_source_files_properties(rpc.cc PROPERTIES COMPILE_DEFINITIONS NDEBUG)
if(ROUNDEL_HAS_CUDA)
  set_source_files_properties(build.cc PROPERTIES
                              COMPILE_DEFINITIONS ROUNDEL_CUDA_VERSION="${ROUNDEL_CUDA_VERSION}")
endif()

find_path(ROUNDEL_XXHASH_INCLUDE xxhash.h REQUIRED)
find_package(Boost 1.81 REQUIRED)

roundel_add_folder(EXCLUDE /runtime/api/)
target_include_directories(roundel_runtime PUBLIC include PRIVATE ${ROUNDEL_XXHASH_INCLUDE})
target_link_libraries(roundel_runtime PUBLIC roundel_collectives roundel_proto_nanopb Boost::headers)

file(GLOB api_sources CONFIGURE_DEPENDS api/*.cc)
add_library(roundel SHARED ${api_sources})
add_library(Roundel::roundel ALIAS roundel)
target_include_directories(roundel PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(roundel PRIVATE roundel_runtime)
target_compile_features(roundel INTERFACE cxx_std_20)
target_compile_definitions(roundel PRIVATE ROUNDEL_VERSION="${PROJECT_VERSION}")
# nodelete: the library's threads and fork handlers may outlive a dlclose().
target_link_options(roundel PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
# The C API only ever grows, so the number in the file's name stays.
set_target_properties(roundel PROPERTIES SOVERSION 1
                                         LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Roundel)
write_basic_package_version_file(RoundelConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS roundel EXPORT RoundelTargets)
install(DIRECTORY include/roundel TYPE INCLUDE)
install(EXPORT RoundelTargets NAMESPACE Roundel:: FILE RoundelConfig.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/RoundelConfigVersion.cmake DESTINATION ${package_folder})

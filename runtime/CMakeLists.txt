roundel_add_folder(EXCLUDE /runtime/api/)
target_include_directories(roundel_runtime PUBLIC include)
target_link_libraries(roundel_runtime PUBLIC roundel_checkpoint roundel_collectives roundel_proto_c roundel_boost)

file(GLOB api_sources CONFIGURE_DEPENDS api/*.cc)
add_library(roundel_api OBJECT ${api_sources})
roundel_unify(api ${api_sources})
target_link_libraries(roundel_api PUBLIC roundel_runtime)
target_compile_definitions(roundel_api PRIVATE ROUNDEL_VERSION="${PROJECT_VERSION}")

# Makes a libroundel.so. The tests make more of them, with a stand-in for CUDA.
function(roundel_add_library target)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE roundel_api)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${here}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${target} INTERFACE cxx_std_20)
  # nodelete: the library's threads and fork handlers may outlive a dlclose().
  target_link_options(${target} PRIVATE LINKER:--version-script=${here}/exports.map LINKER:-z,nodelete)
  # The C API only ever grows, so the number in the file's name stays.
  set_target_properties(${target} PROPERTIES OUTPUT_NAME roundel SOVERSION 1 LINK_DEPENDS ${here}/exports.map
                                             LINKER_LANGUAGE CXX)
endfunction()

roundel_add_library(roundel)
add_library(Roundel::roundel ALIAS roundel)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Roundel)
write_basic_package_version_file(RoundelConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS roundel EXPORT RoundelTargets)
install(DIRECTORY include/roundel TYPE INCLUDE)
install(EXPORT RoundelTargets NAMESPACE Roundel:: FILE RoundelConfig.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/RoundelConfigVersion.cmake DESTINATION ${package_folder})

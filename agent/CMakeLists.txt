find_package(OpenSSL REQUIRED)

roundel_add_folder()
target_link_libraries(roundel_agent PUBLIC roundel_control roundel_proto PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})

include(protobuf_c.cmake)
if(ROUNDEL_BUILD_LAUNCHER)
  include(grpc.cmake)
endif()

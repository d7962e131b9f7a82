# roundel_proto_c: worker.proto for the worker library, which must not link libprotobuf.
find_program(ROUNDEL_PROTOC protoc REQUIRED)
find_program(ROUNDEL_PROTOBUF_C_PLUGIN protoc-gen-c REQUIRED)
find_library(ROUNDEL_PROTOBUF_C_LIBRARY NAMES libprotobuf-c.a protobuf-c REQUIRED)
find_path(ROUNDEL_PROTOBUF_C_INCLUDE protobuf-c/protobuf-c.h REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/c)
file(MAKE_DIRECTORY ${generated}/proto)
add_custom_command(
  OUTPUT ${generated}/proto/worker.pb-c.c ${generated}/proto/worker.pb-c.h
  COMMAND ${ROUNDEL_PROTOC} --plugin=${ROUNDEL_PROTOBUF_C_PLUGIN} --c_out=${generated} -I. proto/worker.proto
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS worker.proto
  VERBATIM)

add_library(roundel_proto_c STATIC ${generated}/proto/worker.pb-c.c)
target_include_directories(roundel_proto_c SYSTEM PUBLIC ${generated} ${ROUNDEL_PROTOBUF_C_INCLUDE})
target_link_libraries(roundel_proto_c PUBLIC ${ROUNDEL_PROTOBUF_C_LIBRARY})

# roundel_proto_nanopb: worker.proto for the worker library, which must not link libprotobuf.
find_program(ROUNDEL_PROTOC protoc REQUIRED)
find_program(ROUNDEL_NANOPB_PLUGIN protoc-gen-nanopb REQUIRED)
find_library(ROUNDEL_NANOPB_LIBRARY libprotobuf-nanopb.a REQUIRED)

set(nanopb_root ${CMAKE_CURRENT_BINARY_DIR}/nanopb)
file(MAKE_DIRECTORY ${nanopb_root}/proto)
add_custom_command(
  OUTPUT ${nanopb_root}/proto/worker.nanopb.c ${nanopb_root}/proto/worker.nanopb.h
  COMMAND ${ROUNDEL_PROTOC} --plugin=${ROUNDEL_NANOPB_PLUGIN} --nanopb_opt=--extension=.nanopb
          --nanopb_out=${nanopb_root} -I. proto/worker.proto
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS worker.proto worker.options
  VERBATIM)

add_library(roundel_proto_nanopb STATIC ${nanopb_root}/proto/worker.nanopb.c)
target_include_directories(roundel_proto_nanopb SYSTEM PUBLIC ${nanopb_root})
target_link_libraries(roundel_proto_nanopb PUBLIC ${ROUNDEL_NANOPB_LIBRARY})

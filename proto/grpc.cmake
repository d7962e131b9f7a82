# roundel_proto: the control plane's messages, on protobuf's lite runtime. roundel_grpc: gRPC itself.
#
# Both use static archives where those exist, because loading gRPC's 57 shared libraries would take longer than
# all the rest of a launch. OpenSSL stays shared, so that it gets the system's security updates.
find_package(PkgConfig REQUIRED)
find_package(OpenSSL REQUIRED)
find_program(ROUNDEL_PROTOC protoc REQUIRED)
pkg_check_modules(ROUNDEL_GRPC REQUIRED grpc++)
pkg_check_modules(ROUNDEL_PROTOBUF REQUIRED protobuf-lite)

# Makes `target` from what pkg-config found under `prefix`: archives if there is one for every library.
function(roundel_import_package target prefix)
  set(names ${${prefix}_STATIC_LIBRARIES})
  list(REMOVE_DUPLICATES names)
  list(REMOVE_ITEM names ssl crypto atomic dl m pthread rt)
  set(libraries)
  foreach(name ${names})
    find_library(ROUNDEL_ARCHIVE_${name} lib${name}.a HINTS ${${prefix}_STATIC_LIBRARY_DIRS})
    mark_as_advanced(ROUNDEL_ARCHIVE_${name})
    list(APPEND libraries ${ROUNDEL_ARCHIVE_${name}})
  endforeach()
  if(libraries MATCHES NOTFOUND)
    message(STATUS "Roundel: linking ${target} as shared libraries, which slows every launch")
    set(libraries ${${prefix}_LINK_LIBRARIES})
  else()
    list(JOIN libraries "," group)
    set(libraries "$<LINK_GROUP:RESCAN,${group}>")
  endif()
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE ${${prefix}_INCLUDE_DIRS})
  target_link_libraries(${target} INTERFACE ${libraries} ${ARGN} Threads::Threads)
endfunction()

roundel_import_package(roundel_grpc ROUNDEL_GRPC OpenSSL::SSL OpenSSL::Crypto ${CMAKE_DL_LIBS})
roundel_import_package(roundel_protobuf ROUNDEL_PROTOBUF)

set(protobuf_root ${CMAKE_CURRENT_BINARY_DIR}/protobuf)
set(protobuf_inputs agent.proto status.proto worker.proto)
list(TRANSFORM protobuf_inputs PREPEND proto/ OUTPUT_VARIABLE protobuf_paths)
list(TRANSFORM protobuf_paths REPLACE "^(.*)\\.proto$" "${protobuf_root}/\\1.pb.cc" OUTPUT_VARIABLE protobuf_sources)
list(TRANSFORM protobuf_sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE protobuf_headers)
file(MAKE_DIRECTORY ${protobuf_root})
add_custom_command(
  OUTPUT ${protobuf_sources} ${protobuf_headers}
  COMMAND ${ROUNDEL_PROTOC} --cpp_out=${protobuf_root} -I. ${protobuf_paths}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${protobuf_inputs}
  VERBATIM)

add_library(roundel_proto STATIC ${protobuf_sources})
# Generated code gains little from more, and takes twice as long.
target_compile_options(roundel_proto PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(roundel_proto PROPERTIES ROUNDEL_UNINSTRUMENTED ON)
target_include_directories(roundel_proto SYSTEM PUBLIC ${protobuf_root})
target_link_libraries(roundel_proto PUBLIC roundel_protobuf)
